// Each category's log evidence on each trial, before its feedback, from a Kalman filter on the
// category's centre. There are `values` for each trial, or one set for all.
array[] vector prototype_evidence(array[] vector values, array[] int at,
                                  data array[] vector stimulus, array[] int feedback,
                                  array[] int restart, data array[] vector start_mean,
                                  data matrix start_covariance, data matrix noise_shape,
                                  data matrix drift_shape, data real attention_scale) {
  int K = size(start_mean);
  int F = rows(start_covariance);
  matrix[F, F] R;
  matrix[F, F] Q;
  vector[F] w = ones_vector(F);
  real start_scale = 1;
  array[K] vector[F] m;
  array[K] matrix[F, F] S;
  array[size(stimulus)] vector[K] evidence;
  for (t in 1 : size(stimulus)) {
    if (t <= size(values)) {
      R = exp(values[t, at[1]]) * noise_shape;
      Q = exp(values[t, at[2]]) * drift_shape;
      if (at[3]) {
        vector[F] before = w;
        w = attention_scale * segment(values[t], at[3], F);
        for (c in 1 : (restart[t] ? 0 : K)) {
          m[c] = m[c] .* w ./ before;  // a change of attention leaves the centres where they are
        }
      }
      if (at[4]) {
        start_scale = exp(values[t, at[4]]);
      }
    }
    vector[F] x = w .* stimulus[t];
    for (c in 1 : K) {
      if (restart[t]) {
        m[c] = w .* start_mean[c];
        S[c] = start_scale * start_covariance;
      }
      S[c] += Q;
      matrix[F, F] spread = S[c] + R;
      evidence[t, c] = multi_normal_lpdf(x | m[c], spread);
      if (c == feedback[t]) {
        matrix[F, F] G = S[c] * inverse(spread);
        matrix[F, F] kept = identity_matrix(F) - G;
        m[c] += G * (x - m[c]);
        S[c] = kept * S[c] * kept' + G * R * G';  // the Joseph form
        S[c] = (S[c] + S[c]') / 2;  // rounding must not upset the check of symmetry
      }
    }
  }
  return evidence;
}

int is_multiple_of_identity(data matrix a) {
  return max(abs(a - a[1, 1] * identity_matrix(rows(a)))) == 0;
}

// The same filter where all three matrices are multiples of the identity, as each category's
// covariance then stays. It serves sampling, which the dense form makes many times slower.
array[] vector one_variance_evidence(array[] vector values, array[] int at,
                                     data array[] vector stimulus, array[] int feedback,
                                     array[] int restart, data array[] vector start_mean,
                                     data real start_variance, data real noise_shape,
                                     data real drift_shape, data real attention_scale) {
  int K = size(start_mean);
  int F = rows(start_mean[1]);
  real r;
  real q;
  vector[F] w = ones_vector(F);
  real start_scale = 1;
  array[K] vector[F] m;
  array[K] real s;
  array[size(stimulus)] vector[K] evidence;
  for (t in 1 : size(stimulus)) {
    if (t <= size(values)) {
      r = exp(values[t, at[1]]) * noise_shape;
      q = exp(values[t, at[2]]) * drift_shape;
      if (at[3]) {
        vector[F] before = w;
        w = attention_scale * segment(values[t], at[3], F);
        for (c in 1 : (restart[t] ? 0 : K)) {
          m[c] = m[c] .* w ./ before;
        }
      }
      if (at[4]) {
        start_scale = exp(values[t, at[4]]);
      }
    }
    vector[F] x = w .* stimulus[t];
    for (c in 1 : K) {
      if (restart[t]) {
        m[c] = w .* start_mean[c];
        s[c] = start_scale * start_variance;
      }
      s[c] += q;
      real spread = s[c] + r;
      evidence[t, c] = -0.5 * (F * log(2 * pi() * spread) + squared_distance(x, m[c]) / spread);
      if (c == feedback[t]) {
        real gain = s[c] / spread;
        m[c] += gain * (x - m[c]);
        s[c] = gain * r;
      }
    }
  }
  return evidence;
}
