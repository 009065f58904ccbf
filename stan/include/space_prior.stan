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
  // An LKJ prior makes each partial correlation a beta variable, stretched to (-1, 1).
  for (i in 1 : n_correlations) {
    real unit = inv_logit(2 * pop_partial[i]);
    lprior += beta_lpdf(unit | partial_prior_shape[i], partial_prior_shape[i]) - log2();
    log_adjustment += log(4) + log(unit) + log1m(unit);
  }
  matrix[n_coordinates, n_coordinates] root
    = correlation_root(tanh(pop_partial), correlated_sds, sd_of, sd_slot);
  int term_start = 1;
  for (term in terms_declared) {
    int k = term[2];
    matrix[k, k] triangle = term_triangle(pop_term[term_start : n_term_values], k);
    log_adjustment += triangle_log_density(triangle);
    root = with_term(root, triangle * sqrt(k) / norm2(to_vector(triangle)), term, sd_of, sd_slot);
    term_start += choose(k + 1, 2) - 1;
  }
  matrix[n_coordinates, n_coordinates] from_sessions = inverse(session_basis);
  // Given the coordinates before it, each is Normal(location, sd). With centring 1, subject_raw is
  // its value; with 0, its z-score.
  for (j in 1 : J) {
    vector[n_coordinates] locations = pop_mean;
    vector[n_coordinates] z = subject_raw[j];
    for (e in 1 : n_effects) {
      locations += subject_design[j, e] * has_effect[e] .* pop_effect[e];
    }
    if (n_correlations > 0) {
      locations = session_basis * locations;
    }
    theta[j] = locations;
    for (i in 1 : n_coordinates) {
      if (sd_of[i] > 0) {
        real location = locations[i];
        real log_sd = pop_log_sd[sd_of[i]];
        if (n_correlations + n_terms > 0) {
          location += i > 1 ? exp(log_sd) * (root[i, 1 : i - 1] * z[1 : i - 1]) : 0;
          log_sd += log(root[i, i]);
        }
        z[i] = (subject_raw[j, i] - centring[j, i] * location) * exp(-centring[j, i] * log_sd);
        theta[j, i] = location + exp(log_sd) * z[i];
        log_adjustment -= centring[j, i] * log_sd;
      }
    }
    log_adjustment += std_normal_lpdf(z);
    if (n_correlations > 0) {
      theta[j] = from_sessions * theta[j];
    }
  }
}
