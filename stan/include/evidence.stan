// Scoring always takes the dense filter, so that it shares no shortcut with the kernels.
array[n] vector[K] evidence;
if (!pointwise && is_multiple_of_identity(start_covariance) && is_multiple_of_identity(noise_shape)
    && is_multiple_of_identity(drift_shape)) {
  evidence = one_variance_evidence(trial_values, prototype_at, stimulus[own], feedback[own],
                                   restart[own], start_mean, start_covariance[1, 1],
                                   noise_shape[1, 1], drift_shape[1, 1], attention_scale);
} else {
  evidence = prototype_evidence(trial_values, prototype_at, stimulus[own], feedback[own],
                                restart[own], start_mean, start_covariance, noise_shape,
                                drift_shape, attention_scale);
}
