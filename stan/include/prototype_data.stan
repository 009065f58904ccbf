array[K] vector[F] start_mean;
matrix[F, F] start_covariance;
matrix[F, F] noise_shape;
matrix[F, F] drift_shape;
real<lower=0> attention_scale;  // features are multiplied by this times w; 0 without attention
// The places among the values of log r, log q, w and the log start variance; 0 if absent.
array[K > 0 ? 4 : 0] int<lower=0> prototype_at;
