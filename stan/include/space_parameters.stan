vector[n_coordinates * pooled] pop_mean;
vector[n_sds] pop_log_sd;
array[n_effects] vector[n_coordinates] pop_effect;
array[J] vector[n_coordinates] subject_raw;  // theta itself, unless pooled
