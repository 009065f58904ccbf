// Each category's log evidence on each trial, before its feedback, from a Kalman filter on the
// category's centre. `values` begin with log r, log q and, with attention, the F weights.
array[] vector prototype_evidence(vector values, data array[] vector stimulus,
                                  array[] int feedback, array[] int restart,
                                  data array[] vector start_mean, data matrix start_covariance,
                                  data matrix noise_shape, data matrix drift_shape,
                                  data real attention_scale) {
  int K = size(start_mean);
  int F = rows(start_covariance);
  matrix[F, F] R = exp(values[1]) * noise_shape;
  matrix[F, F] Q = exp(values[2]) * drift_shape;
  vector[F] w = ones_vector(F);
  if (attention_scale > 0) {
    w = attention_scale * segment(values, 3, F);
  }
  array[K] vector[F] m;
  array[K] matrix[F, F] S;
  array[size(stimulus)] vector[K] evidence;
  for (t in 1 : size(stimulus)) {
    vector[F] x = w .* stimulus[t];
    for (c in 1 : K) {
      if (restart[t]) {
        m[c] = w .* start_mean[c];
        S[c] = start_covariance;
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
