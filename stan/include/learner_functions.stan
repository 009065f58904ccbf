// The log probability of every category on each trial:
//   p = (1 - lapse) softmax(evidence / temperature + bias) + lapse / K, within [1e-9, 1 - 1e-9].
// There are `values` for each trial, or one set for all. `at` has the options' places in them.
array[] vector choice_log_p(array[] vector evidence, array[] vector values, array[] int at) {
  int n = size(evidence);
  int K = n > 0 ? rows(evidence[1]) : 0;
  array[n] vector[K] log_p;
  for (t in 1 : n) {
    int now = size(values) > 1 ? t : 1;
    vector[K] logits = evidence[t];
    if (at[2]) {
      logits /= exp(values[now, at[2]]);
    }
    if (at[3]) {
      logits += segment(values[now], at[3], K);
    }
    log_p[t] = log_softmax(logits);
    for (k in 1 : K) {
      real x = log_p[t, k];
      if (at[1]) {
        x = log_sum_exp(log1m(values[now, at[1]]) + x, log(values[now, at[1]] / K));
      }
      // Written as comparisons, because fmin and fmax would turn a NaN into a bound.
      log_p[t, k] = x < log(1e-9) ? log(1e-9) : x > log1m(1e-9) ? log1m(1e-9) : x;
    }
  }
  return log_p;
}

// The log probability of each response given, and 0 where it was missed.
vector response_log_lik(array[] vector evidence, array[] int response, array[] vector values,
                        array[] int at) {
  int n = size(response);
  array[n] vector[n > 0 ? rows(evidence[1]) : 0] log_p = choice_log_p(evidence, values, at);
  vector[n] terms;
  for (t in 1 : n) {
    terms[t] = response[t] > 0 ? log_p[t, response[t]] : 0;
  }
  return terms;
}

// The same, under values that hold for all trials.
vector response_log_lik(array[] vector evidence, array[] int response, vector values,
                        array[] int at) {
  return response_log_lik(evidence, response, {values}, at);
}
