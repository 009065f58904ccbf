// A rating and a response time under a Gaussian copula, with the latent normal integrated out.
// With K > 0 the prototype learner makes the choices, and drives both margins.
functions {
  #include include/space_functions.stan
  #include include/learner_functions.stan
  #include include/prototype_functions.stan

  // log P(X > x) for a standard normal. Stan's std_normal_lccdf underflows, and the gradient of
  // std_normal_lcdf is approximate. Where erfc would underflow, its asymptotic series is exact.
  real log_tail(real x) {
    if (x < 25) {
      return log(erfc(x / sqrt2()) / 2);
    }
    real u = inv_square(x);
    return std_normal_lpdf(x) - log(x)
           + log1m(u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u)))));
  }

  // The normal quantile of the link's probability at x.
  real latent(real x, int logit_link) {
    if (!logit_link) {
      return x;
    }
    return x < 0 ? std_normal_log_qf(log_inv_logit(x)) : -std_normal_log_qf(log_inv_logit(-x));
  }

  // log P(low < X < high), on the side where the difference does not cancel.
  real log_between(real low, real high) {
    return low + high > 0 ? log_diff_exp(log_tail(low), log_tail(high))
                          : log_diff_exp(log_tail(-high), log_tail(-low));
  }

  // The `count` values that begin at `at`, or zeros for a parameter that the model lacks.
  vector part(vector values, int at, int count) {
    return at > 0 ? segment(values, at, count) : zeros_vector(count);
  }
}
data {
  #include include/space_data.stan
  #include include/learner_data.stan
  #include include/prototype_data.stan
  int<lower=2> L;
  array[N] int<lower=0, upper=L> rating;  // 0 if missing
  array[N] int<lower=0, upper=1> timed;
  vector[N] time;
  int<lower=0, upper=1> logit_link;
  int<lower=0, upper=1> log_time;
  int<lower=-1, upper=1> cutpoint_sign;  // -1 for a binary response, which has an intercept
  int<lower=0> n_slopes;
  int<lower=0, upper=n_slopes> n_rating_slopes;
  matrix[N, n_slopes] design;  // the rating's predictors, then the time's

  // The learner's values come first. Each other parameter begins at its index, or is absent at 0.
  int<lower=0> n_learner_values;
  int<lower=0> cutpoints_at, rating_p_slope_at, rating_slopes_at;
  int<lower=0> mu_at, sigma_at, time_p_slope_at, time_slopes_at, rho_at;
}
parameters {
  #include include/space_parameters.stan
}
transformed parameters {
  #include include/space_prior.stan
  for (j in 1 : J) {
    #include include/subject_start.stan
    vector[L - 1] cutpoints = cutpoint_sign * part(values, cutpoints_at, L - 1);
    real sigma = part(values, sigma_at, 1)[1];
    real rho = part(values, rho_at, 1)[1];
    real s = sqrt((1 - rho) * (1 + rho));
    vector[n] eta = zeros_vector(n);
    vector[n] location = rep_vector(part(values, mu_at, 1)[1], n);
    if (rating_slopes_at) {
      eta += design[own, : n_rating_slopes] * segment(values, rating_slopes_at, n_rating_slopes);
    }
    if (time_slopes_at) {
      location += design[own, n_rating_slopes + 1 : ]
                  * segment(values, time_slopes_at, n_slopes - n_rating_slopes);
    }
    terms = zeros_vector(n);
    if (K > 0) {
      vector[n_learner_values] learned = head(values, n_learner_values);
      array[n] vector[K] evidence
          = prototype_evidence(learned, stimulus[own], feedback[own], restart[own], start_mean,
                               start_covariance, noise_shape, drift_shape, attention_scale);
      terms = response_log_lik(evidence, response[own], learned, response_options);
      vector[n] drive = 5 * (exp(terms) - 1.0 / K);
      eta += part(values, rating_p_slope_at, 1)[1] * drive;
      location += part(values, time_p_slope_at, 1)[1] * drive;
    }
    vector[L - 1] limits;
    for (t in 1 : n) {
      int c = rating[own[t]];
      real centre = 0;  // the latent normal's mean and SD, given the time
      real spread = 1;
      if (t == 1 || K > 0 || rating_slopes_at) {
        for (k in (t == 1 ? 1 : max(c - 1, 1)) : (t == 1 ? L - 1 : min(c, L - 1))) {
          limits[k] = latent(cutpoints[k] - eta[t], logit_link);
        }
      }
      if (timed[own[t]]) {
        real y = log_time ? log(time[own[t]]) : time[own[t]];
        terms[t] += normal_lpdf(y | location[t], sigma) - log_time * y;
        centre = rho * (y - location[t]) / sigma;
        spread = s;
      }
      if (c == 1) {
        terms[t] += log_tail((centre - limits[1]) / spread);
      } else if (c == L) {
        terms[t] += log_tail((limits[L - 1] - centre) / spread);
      } else if (c > 0) {
        terms[t] += log_between((limits[c - 1] - centre) / spread, (limits[c] - centre) / spread);
      }
    }
    #include include/subject_end.stan
  }
}
model {
  #include include/space_model.stan
}
generated quantities {
  #include include/space_generated.stan
}
