// The probability of a choice is
//   p = (1 - lapse) softmax(evidence / temperature + bias) + lapse / K, within [1e-9, 1 - 1e-9].
// `at` has the places of the lapse, the log temperature and the biases among the values.
vector choice_logits(vector evidence, vector values, array[] int at) {
  vector[rows(evidence)] logits = evidence;
  if (at[2]) {
    logits /= exp(values[at[2]]);
  }
  if (at[3]) {
    logits += segment(values, at[3], rows(evidence));
  }
  return logits;
}

// log p, from the log of its softmax.
real lapsed_and_bounded(real softmax_term, int K, vector values, array[] int at) {
  real x = softmax_term;
  if (at[1]) {
    x = log_sum_exp(log1m(values[at[1]]) + x, log(values[at[1]] / K));
  }
  // Written as comparisons, because fmin and fmax would turn a NaN into a bound.
  return x < log(1e-9) ? log(1e-9) : x > log1m(1e-9) ? log1m(1e-9) : x;
}

// The log probability of every category. There are `values` for each trial, or one set for all.
array[] vector choice_log_p(array[] vector evidence, array[] vector values, array[] int at) {
  int n = size(evidence);
  int K = n > 0 ? rows(evidence[1]) : 0;
  array[n] vector[K] log_p;
  for (t in 1 : n) {
    int now = size(values) > 1 ? t : 1;
    log_p[t] = log_softmax(choice_logits(evidence[t], values[now], at));
    for (k in 1 : K) {
      log_p[t, k] = lapsed_and_bounded(log_p[t, k], K, values[now], at);
    }
  }
  return log_p;
}

// The log probability of each response given, and 0 where it was missed.
vector response_log_lik(array[] vector evidence, array[] int response, array[] vector values,
                        array[] int at) {
  int n = size(response);
  vector[n] terms = zeros_vector(n);
  for (t in 1 : n) {
    if (response[t] > 0) {
      int now = size(values) > 1 ? t : 1;
      int K = rows(evidence[t]);
      vector[K] logits = choice_logits(evidence[t], values[now], at);
      real chosen = -log_sum_exp(logits - logits[response[t]]);
      terms[t] = lapsed_and_bounded(chosen, K, values[now], at);
    }
  }
  return terms;
}

// The same, under values that hold for all trials.
vector response_log_lik(array[] vector evidence, array[] int response, vector values,
                        array[] int at) {
  return response_log_lik(evidence, response, {values}, at);
}
