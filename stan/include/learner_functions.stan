// The log probability of each response given, and 0 where it was missed:
//   p = (1 - lapse) softmax(evidence / temperature + bias) + lapse / K, within [1e-9, 1 - 1e-9].
// `values` are the learner's, which end with those of the options that are on.
vector response_log_lik(array[] vector evidence, array[] int response, vector values,
                        array[] int options) {
  int n = size(response);
  vector[n] terms = zeros_vector(n);
  for (t in 1 : n) {
    if (response[t] > 0) {
      int K = rows(evidence[t]);
      int before_bias = rows(values) - options[3] * K;
      vector[K] logits = evidence[t];
      if (options[2]) {
        logits /= exp(values[before_bias]);
      }
      if (options[3]) {
        logits += tail(values, K);
      }
      real log_p = log_softmax(logits)[response[t]];
      if (options[1]) {
        real lapse = values[before_bias - options[2]];
        log_p = log_sum_exp(log1m(lapse) + log_p, log(lapse / K));
      }
      // Written as comparisons, because fmin and fmax would turn a NaN into a bound.
      terms[t] = log_p < log(1e-9) ? log(1e-9) : log_p > log1m(1e-9) ? log1m(1e-9) : log_p;
    }
  }
  return terms;
}
