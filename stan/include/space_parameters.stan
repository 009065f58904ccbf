vector[n_coordinates * pooled] pop_mean;
vector[n_sds] pop_log_sd;
vector[n_correlations] pop_partial;  // the inverse tanh of each canonical partial correlation
vector[n_term_values] pop_term;  // each term's triangle, as term_triangle reads it
array[n_effects] vector[n_coordinates] pop_effect;  // not read where has_effect is 0
array[J] vector[n_coordinates] subject_raw;  // theta itself, unless pooled. Not read if shared.
