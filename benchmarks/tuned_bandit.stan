// A pooled two-armed Rescorla-Wagner model with fastproto's default priors, written for speed.
data {
  int<lower=1> J;
  int<lower=2> T;
  array[T] vector[J] second;  // 1 where the second option was chosen, and otherwise 0
  array[T] vector[J] reward;
  array[2] int<lower=0, upper=1> centred;
}
transformed data {
  array[J * (T - 1)] int choice;
  for (t in 2 : T) {
    for (j in 1 : J) {
      choice[(t - 2) * J + j] = second[t, j] > 0;
    }
  }
}
parameters {
  vector[2] pop_mean;  // of logit rate and log beta
  vector<lower=0>[2] pop_sd;
  array[2] vector[J] raw;
}
transformed parameters {
  array[2] vector[J] theta;
  for (i in 1 : 2) {
    theta[i] = centred[i] ? raw[i] : pop_mean[i] + pop_sd[i] * raw[i];
  }
}
model {
  // The first choice is a coin toss whatever the parameters, and only the chosen value moves.
  vector[J * (T - 1)] logit_p;
  for (j in 1 : J) {
    real rate = inv_logit(theta[1, j]);
    real beta = exp(theta[2, j]);
    real kept = 1 - rate;
    real gain = beta * rate;
    real first_value = 0;
    real second_value = 0;
    for (t in 1 : (T - 1)) {
      if (second[t, j] > 0) {
        second_value = fma(kept, second_value, gain * reward[t, j]);
      } else {
        first_value = fma(kept, first_value, gain * reward[t, j]);
      }
      logit_p[(t - 1) * J + j] = second_value - first_value;
    }
  }
  choice ~ bernoulli_logit(logit_p);
  pop_mean[1] ~ logistic(0, 1);  // which is a uniform prior on the rate
  pop_mean[2] ~ normal(0.5, 1.5);
  pop_sd ~ exponential(2);
  for (i in 1 : 2) {
    if (centred[i]) {
      raw[i] ~ normal(pop_mean[i], pop_sd[i]);
    } else {
      raw[i] ~ std_normal();
    }
  }
}
