// A rating, a binary response and a response time under a Gaussian copula, with the latent normals
// integrated out. With K > 0 a learner makes the choices, and drives the rating and the time.
// Without a rating, the binary response takes its place, as a rating of two levels.
functions {
  #include include/space_functions.stan
  #include include/learner_functions.stan
  #include include/evidence_functions.stan
  #include include/copula_functions.stan

  // The predictor that a learner gives a margin, had the response been k.
  real learner_drive(int driver, vector log_p, int k, vector state) {
    int K = rows(log_p);
    if (driver == 1) {
      return 5 * (exp(log_p[k]) - 1.0 / K);
    } else if (driver == 2) {
      return log_p[k] - log1m_exp(log_p[k]) + log(K - 1);
    } else if (driver == 3) {
      return 2.5 * (-dot_product(exp(log_p), log_p) / log(K) - 1);
    }
    return state[driver - 3];
  }
}
data {
  #include include/space_data.stan
  #include include/learner_data.stan
  #include include/evidence_data.stan
  int<lower=2> L;
  array[N] int<lower=0, upper=L> rating;  // 0 if missing
  array[N] int<lower=0, upper=2> binary;  // 0 if missing
  array[N] int<lower=0, upper=2> timed;  // 0 if missing, and 2 if the trial timed out
  vector[N] time;  // or the deadline
  int<lower=0, upper=1> logit_link;
  int<lower=0, upper=1> log_time;
  int<lower=-1, upper=1> cutpoint_sign;  // -1 for a binary response, which has an intercept
  int<lower=0> n_rating_slopes, n_binary_slopes, n_time_slopes;
  matrix[N, n_rating_slopes] rating_design;
  matrix[N, n_binary_slopes] binary_design;
  matrix[N, n_time_slopes] time_design;
  // 1 for the response's probability, 2 for its logit, 3 for the entropy, and from 4 on the numbers
  // of its state that the learner reports.
  int<lower=1> rating_driver, time_driver;
  int<lower=0> n_reported;

  // Where each parameter begins among the values, or 0 if the model lacks it.
  int<lower=0> cutpoints_at, rating_p_slope_at, rating_slopes_at;
  int<lower=0> binary_intercept_at, binary_slopes_at;
  int<lower=0> mu_at, sigma_at, rt_shift_at, contaminant_at, time_p_slope_at, time_slopes_at;
  int<lower=0> rho_at, rho_binary_at, rho_partial_at;
}
transformed data {
  real nearest = 1e-4;  // below this, log(time - shift) goes on as its tangent
  real contaminant_sd = 2;
  vector[N] recorded = time;  // y, unless there is a shift
  for (i in 1 : N) {
    if (log_time && timed[i]) {
      recorded[i] = log(time[i]);
    }
  }
}
parameters {
  #include include/space_parameters.stan
}
transformed parameters {
  #include include/space_prior.stan
  for (j in 1 : J) {
    #include include/subject_start.stan
    array[K > 0 ? n : 0] vector[K] log_p;
    array[K > 0 ? n : 0] vector[n_reported] learner_state;
    if (K > 0) {
      #include include/evidence.stan
      log_p = choice_log_p(evidence, trial_values, response_options);
    }
    vector[L - 1] cutpoints, limits;
    vector[n_rating_slopes] rating_slopes;
    vector[n_binary_slopes] binary_slopes;
    vector[n_time_slopes] time_slopes;
    real rating_p_slope, intercept, plain_edge, mu, sigma, rt_shift, share, time_p_slope;
    real rho, rho_binary, rho_partial, s, s_binary;
    int rating_varies = K > 0 || n_rating_slopes || size(trial_values) > 1;
    for (t in 1 : n) {
      if (t <= size(trial_values)) {
        vector[n_values] now = trial_values[t];
        cutpoints = cutpoint_sign * part(now, cutpoints_at, L - 1);
        rating_p_slope = part(now, rating_p_slope_at, 1)[1];
        rating_slopes = part(now, rating_slopes_at, n_rating_slopes);
        intercept = part(now, binary_intercept_at, 1)[1];
        binary_slopes = part(now, binary_slopes_at, n_binary_slopes);
        mu = part(now, mu_at, 1)[1];
        sigma = part(now, sigma_at, 1)[1];
        rt_shift = part(now, rt_shift_at, 1)[1];
        share = part(now, contaminant_at, 1)[1];
        time_p_slope = part(now, time_p_slope_at, 1)[1];
        time_slopes = part(now, time_slopes_at, n_time_slopes);
        rho = part(now, rho_at, 1)[1];
        rho_binary = part(now, rho_binary_at, 1)[1];
        rho_partial = part(now, rho_partial_at, 1)[1];
        s = sqrt((1 - rho) * (1 + rho));
        s_binary = sqrt((1 - rho_binary) * (1 + rho_binary));
        for (k in 1 : (rating_varies ? 0 : L - 1)) {
          limits[k] = latent(cutpoints[k], logit_link);
        }
        plain_edge = binary_intercept_at ? latent(-intercept, logit_link) : 0;
      }
      int i = own[t];
      int c = rating[i];
      real y = recorded[i];
      real log_slope = -log_time * recorded[i];  // of y against the time
      real location = n_time_slopes ? mu + time_design[i] * time_slopes : mu;
      if (rt_shift_at && timed[i]) {
        real rest = time[i] - rt_shift;
        log_slope = rest > nearest ? -log(rest) : -log(nearest);
        y = rest > nearest ? -log_slope : log(nearest) + rest / nearest - 1;
      }
      real regular = 0;  // the trial's term if it is no contaminant,
      real stray = 0;  // and if it is one
      real chosen = 0;
      if (timed[i] == 2) {
        if (K > 0) {  // whichever response would have come
          vector[K] each = log_p[t];
          for (k in 1 : K) {
            real drive = learner_drive(time_driver, log_p[t], k, learner_state[t]);
            each[k] += log_tail((y - location - time_p_slope * drive) / sigma);
          }
          regular = log_sum_exp(each);
        } else {
          regular = log_tail((y - location) / sigma);
        }
        if (contaminant_at) {
          stray = log_tail((recorded[i] - mu) / contaminant_sd);
        }
      } else {
        real eta = n_rating_slopes ? rating_design[i] * rating_slopes : 0;
        real z = 0;
        if (K > 0 && response[i]) {
          chosen = log_p[t, response[i]];
          real drive = learner_drive(rating_driver, log_p[t], response[i], learner_state[t]);
          eta += rating_p_slope * drive;
          if (time_driver != rating_driver) {
            drive = learner_drive(time_driver, log_p[t], response[i], learner_state[t]);
          }
          location += time_p_slope * drive;
        }
        if (timed[i]) {
          z = (y - location) / sigma;
          regular = normal_lpdf(y | location, sigma) + log_slope;
          if (contaminant_at) {
            stray = lognormal_lpdf(time[i] | mu, contaminant_sd);
          }
        }

        // Each outcome's latent interval. A lowest level is mirrored, so that it too is open above.
        int closed = 1 < c && c < L;
        int rating_sign = c == 1 ? -1 : 1;
        int binary_sign = binary[i] == 1 ? -1 : 1;
        real low = 0;
        real high = 0;
        real edge = 0;
        if (c) {
          for (k in max(c - 1, 1) : (rating_varies ? min(c, L - 1) : 0)) {
            limits[k] = latent(cutpoints[k] - eta, logit_link);
          }
          low = c == 1 ? -limits[1] : limits[c - 1];
          high = closed ? limits[c] : 0;
          if (contaminant_at) {
            stray += log_between(low, high, closed);
          }
          if (timed[i]) {
            real centre = rating_sign * rho * z;
            low = (low - centre) / s;
            high = closed ? (high - centre) / s : 0;
          }
        }
        if (binary[i]) {
          edge = binary_sign
                 * (n_binary_slopes
                    ? latent(-intercept - binary_design[i] * binary_slopes, logit_link) : plain_edge);
          if (contaminant_at) {
            stray += log_tail(edge);
          }
          if (timed[i]) {
            edge = (edge - binary_sign * rho_binary * z) / s_binary;
          }
        }
        if (c && binary[i]) {
          real r = timed[i] ? rho_partial : rho * rho_binary + rho_partial * s * s_binary;
          regular += log_rectangle(low, high, closed, edge, rating_sign * binary_sign * r);
        } else if (c) {
          regular += log_between(low, high, closed);
        } else if (binary[i]) {
          regular += log_tail(edge);
        }
      }
      terms[t] = chosen + (contaminant_at && share > 0 ? log_mix(share, stray, regular) : regular);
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
