#include include/response_rule.stan

// The options of the response rule. `at` has the places of the lapse, the log temperature and the
// biases among the values.
vector response_options_of(vector values, array[] int at, int K) {
  vector[2 + K] options = zeros_vector(2 + K);
  options[1] = at[1] ? values[at[1]] : 0;
  options[2] = at[2] ? exp(-values[at[2]]) : 1;
  if (at[3]) {
    options[3 : ] = segment(values, at[3], K);
  }
  return options;
}

// The probability of every category. There are `values` for each trial, or one set for all.
array[] vector choice_p(array[] vector evidence, array[] vector values, array[] int at) {
  int n = size(evidence);
  int K = n > 0 ? rows(evidence[1]) : 0;
  int has_options = sum(at) > 0;
  array[n] vector[K] p;
  vector[2 + K] options;
  for (t in 1 : n) {
    if (t == 1 || (has_options && size(values) > 1)) {
      options = response_options_of(values[t], at, K);
    }
    p[t] = fp_response_probabilities(evidence[t], options, has_options);
  }
  return p;
}

array[] vector choice_log_p(array[] vector evidence, array[] vector values, array[] int at) {
  return log(choice_p(evidence, values, at));
}

// The log probability of each response given, and 0 where it was missed.
vector response_log_lik(array[] vector evidence, array[] int response, array[] vector values,
                        array[] int at) {
  int n = size(response);
  array[n] vector[n > 0 ? rows(evidence[1]) : 0] p = choice_p(evidence, values, at);
  vector[n] terms = zeros_vector(n);
  for (t in 1 : n) {
    if (response[t] > 0) {
      terms[t] = log(p[t, response[t]]);
    }
  }
  return terms;
}

// The same, under values that hold for all trials.
vector response_log_lik(array[] vector evidence, array[] int response, vector values,
                        array[] int at) {
  return response_log_lik(evidence, response, {values}, at);
}
