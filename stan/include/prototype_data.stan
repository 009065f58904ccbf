array[K] vector[F] start_mean;
matrix[F, F] start_covariance;
matrix[F, F] noise_shape;
matrix[F, F] drift_shape;
real<lower=0> attention_scale;  // features are multiplied by this times w; 0 without attention
