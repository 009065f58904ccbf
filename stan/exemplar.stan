// The exemplar learner, comparing each stimulus with every earlier one, for one subject or a
// population. Its values are log c, log decay, any attention weights, then the response options.
functions {
  #include include/space_functions.stan
  #include include/learner_functions.stan

  array[] vector exemplar_evidence(vector values, array[] vector stimulus, array[] int feedback,
                                   array[] int restart, array[] int taught, int K, int attention) {
    int n = size(feedback);
    int F = n > 0 ? rows(stimulus[1]) : 1;
    real c = exp(values[1]);
    real decay = exp(values[2]);
    vector[F] w = attention ? segment(values, 3, F) : rep_vector(1.0 / F, F);
    array[n] vector[K] evidence;
    array[K, n] int member;  // the trials at which each category was taught
    array[K] int members;
    for (t in 1 : n) {
      if (restart[t]) {
        members = zeros_int_array(K);
      }
      int known = 0;
      for (k in 1 : K) {
        known += members[k] > 0;
      }
      for (k in 1 : K) {
        if (known < taught[t] || known == 0) {
          evidence[t, k] = 0;
        } else if (members[k] == 0) {
          evidence[t, k] = -1e100;
        } else {
          vector[members[k]] log_u;
          vector[members[k]] log_similarity;
          for (i in 1 : members[k]) {
            log_u[i] = -decay * (member[k, members[k]] - member[k, i]);
            log_similarity[i] = -c * dot_product(w, abs(stimulus[t] - stimulus[member[k, i]]));
          }
          evidence[t, k] = log_sum_exp(log_u + log_similarity) - log_sum_exp(log_u);
        }
      }
      if (feedback[t] > 0) {
        members[feedback[t]] += 1;
        member[feedback[t], members[feedback[t]]] = t;
      }
    }
    return evidence;
  }
}
data {
  #include include/space_data.stan
  #include include/learner_data.stan
  int<lower=0, upper=1> attention;
  array[N] int<lower=0, upper=K> taught;  // how many categories get feedback in the row's series
}
parameters {
  #include include/space_parameters.stan
}
transformed parameters {
  #include include/space_prior.stan
  for (j in 1 : J) {
    #include include/subject_start.stan
    array[n] vector[K] evidence = exemplar_evidence(values, stimulus[own], feedback[own],
                                                    restart[own], taught[own], K, attention);
    terms = response_log_lik(evidence, response[own], values, response_options);
    #include include/subject_end.stan
  }
}
model {
  #include include/space_model.stan
}
generated quantities {
  #include include/space_generated.stan
}
