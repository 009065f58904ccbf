// The plain prototype model as fast as we could write it in Stan: two features, two categories,
// one variance per category, scalar arithmetic and a vectorised likelihood.
functions {
  // The bounded log odds of category 1 on each trial.
  vector log_odds(real r, real q, data array[] real x, data array[] real y,
                  array[] int feedback) {
    real bound = logit(1 - 1e-9);
    vector[size(x)] odds;
    real x0 = 2.5, y0 = 2.5, x1 = 2.5, y1 = 2.5;
    real s0 = 10 + r, s1 = 10 + r;  // each belief's variance, plus r
    real twice_r = 2 * r;
    for (t in 1 : size(x)) {
      s0 += q;
      s1 += q;
      real dx0 = x[t] - x0, dy0 = y[t] - y0, dx1 = x[t] - x1, dy1 = y[t] - y1;
      real l = log(s0 / s1)
               + 0.5 * ((square(dx0) + square(dy0)) / s0 - (square(dx1) + square(dy1)) / s1);
      if (l > bound) {
        odds[t] = bound;
      } else if (l < -bound) {
        odds[t] = -bound;
      } else {
        odds[t] = l;
      }
      if (feedback[t]) {
        real kept = r / s1;  // one minus the gain
        x1 = x[t] - kept * dx1;
        y1 = y[t] - kept * dy1;
        s1 = twice_r - kept * r;
      } else {
        real kept = r / s0;
        x0 = x[t] - kept * dx0;
        y0 = y[t] - kept * dy0;
        s0 = twice_r - kept * r;
      }
    }
    return odds;
  }
}
data {
  int<lower=1> J;
  int<lower=1> T;
  array[J, T] real x;
  array[J, T] real y;
  array[J, T] int<lower=0, upper=1> feedback;
  array[J, T] int<lower=0, upper=1> response;
  int<lower=0, upper=1> pooled;
  array[2 * pooled] int<lower=0, upper=1> centred;  // for log r and log q
  int<lower=0, upper=pooled> correlated;
  int<lower=0, upper=T> fitted;  // only so many trials enter the likelihood
  int<lower=0, upper=1> pointwise;  // off in the samplers' races
}
transformed data {
  array[J, fitted] real x_fit = x[ : , 1 : fitted];
  array[J, fitted] real y_fit = y[ : , 1 : fitted];
  array[J, fitted] int response_fit = response[ : , 1 : fitted];
  array[2] real prior_mean = {0.0, -2.0};
}
parameters {
  vector[2 * pooled] pop_mean;
  vector<lower=0>[2 * pooled] pop_sd;
  vector<lower=-1, upper=1>[correlated] correlation;
  array[2] vector[J] raw;
}
transformed parameters {
  array[2] vector[J] theta = raw;
  for (i in 1 : 2 * pooled) {
    if (!centred[i]) {
      theta[i] = pop_mean[i] + pop_sd[i] * raw[i];
    }
  }
  if (correlated && !centred[2]) {
    theta[2] = pop_mean[2] + correlation[1] * pop_sd[2] / pop_sd[1] * (theta[1] - pop_mean[1])
               + pop_sd[2] * sqrt(1 - square(correlation[1])) * raw[2];
  }
}
model {
  target += sum(log1m(square(correlation)));  // LKJ(2)
  for (i in 1 : 2) {
    if (!pooled) {
      raw[i] ~ normal(prior_mean[i], 1);
    } else {
      pop_mean[i] ~ normal(prior_mean[i], 1);
      pop_sd[i] ~ exponential(2);
      if (centred[i] && correlated && i == 2) {
        raw[2] ~ normal(pop_mean[2] + correlation[1] * pop_sd[2] / pop_sd[1] * (theta[1] - pop_mean[1]),
                        pop_sd[2] * sqrt(1 - square(correlation[1])));
      } else if (centred[i]) {
        raw[i] ~ normal(pop_mean[i], pop_sd[i]);
      } else {
        raw[i] ~ std_normal();
      }
    }
  }
  for (j in 1 : J) {
    response_fit[j] ~ bernoulli_logit(log_odds(exp(theta[1, j]), exp(theta[2, j]), x_fit[j],
                                               y_fit[j], feedback[j]));
  }
}
generated quantities {
  array[J * pointwise] vector[T] log_lik;
  for (j in 1 : J * pointwise) {
    vector[T] odds = log_odds(exp(theta[1, j]), exp(theta[2, j]), x[j], y[j], feedback[j]);
    for (t in 1 : T) {
      log_lik[j, t] = bernoulli_logit_lpmf(response[j, t] | odds[t]);
    }
  }
}
