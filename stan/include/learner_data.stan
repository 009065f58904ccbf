// With no learner, K and F are 0, and the arrays by trial are left out.
int<lower=0> K;  // categories
int<lower=0> F;  // features
array[K > 0 ? N : 0] vector[F] stimulus;
array[K > 0 ? N : 0] int<lower=0, upper=K> feedback;  // 0 if none was given
array[K > 0 ? N : 0] int<lower=0, upper=K> response;  // 0 if missed
array[K > 0 ? N : 0] int<lower=0, upper=1> restart;  // 1 on the first trial of a series
// The places among the values of the lapse, the log temperature and the biases; 0 if off.
array[3] int<lower=0> response_options;
