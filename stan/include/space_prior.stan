array[J] vector[n_coordinates] theta = subject_raw;
real lprior = 0;  // of each subject's parameters or, if pooled, of the population's
real log_adjustment = 0;  // the Jacobians and, if pooled, the subjects' density in the population
real log_lik_total = 0;
vector[N * pointwise] row_terms;

for (j in 1 : (pooled ? 1 : J)) {
  vector[2] parts = prior_and_jacobian(pooled ? pop_mean : theta[j], declared, prior_settings,
                                       prior_bounds);
  lprior += parts[1];
  log_adjustment += parts[2];
}

if (pooled) {
  lprior += exponential_lpdf(exp(pop_log_sd) | sd_prior_rate);
  log_adjustment += sum(pop_log_sd);
  for (effect in pop_effect) {
    lprior += normal_lpdf(effect | 0, effect_prior_sd);
  }
  // theta is Normal(location, sd). With centring 1, subject_raw is theta; with 0, its z-score.
  for (j in 1 : J) {
    for (i in 1 : n_coordinates) {
      real location = pop_mean[i];
      for (e in 1 : n_effects) {
        location += subject_design[j, e] * pop_effect[e, i];
      }
      real log_sd = pop_log_sd[sd_of[i]];
      real z = (subject_raw[j, i] - centring[j, i] * location) * exp(-centring[j, i] * log_sd);
      theta[j, i] = location + exp(log_sd) * z;
      log_adjustment += std_normal_lpdf(z) - centring[j, i] * log_sd;
    }
  }
}
