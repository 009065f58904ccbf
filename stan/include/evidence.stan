array[n] vector[K] evidence
    = prototype_evidence(trial_values, prototype_at, stimulus[own], feedback[own], restart[own],
                         start_mean, start_covariance, noise_shape, drift_shape, attention_scale);
