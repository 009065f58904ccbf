// The prototype learner, for one subject or a population. It is written by
// hand, and so checks the Python source as well as its translation.
functions {
  #include include/space_functions.stan
  #include include/learner_functions.stan
  #include include/prototype_functions.stan
}
data {
  #include include/space_data.stan
  #include include/learner_data.stan
  #include include/prototype_data.stan
}
parameters {
  #include include/space_parameters.stan
}
transformed parameters {
  #include include/space_prior.stan
  for (j in 1 : J) {
    #include include/subject_start.stan
    #include include/evidence.stan
    terms = response_log_lik(evidence, response[own], trial_values, response_options);
    #include include/subject_end.stan
  }
}
model {
  #include include/space_model.stan
}
generated quantities {
  #include include/space_generated.stan
}
