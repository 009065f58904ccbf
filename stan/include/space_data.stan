int<lower=1> J;  // subjects
int<lower=0> N;  // trials
array[J] int<lower=1> first_row;  // subject j owns rows first_row[j] to last_row[j]
array[J] int<lower=0, upper=N> last_row;
array[N] int<lower=0, upper=1> is_scored;  // 0 on the trials that score_where left out
int<lower=0, upper=1> pointwise;  // whether to write log_lik

int<lower=0> n_parameters;
int<lower=0> n_values;  // their numbers
int<lower=0> n_coordinates;  // the free ones' unconstrained coordinates
array[n_parameters, 4] int<lower=0> declared;  // support, prior, numbers, coordinates
array[3] vector[n_values] prior_settings;  // each number's, in the order that its family takes them
array[n_parameters, 2] real prior_bounds;  // lower and upper, which may be infinite
vector[n_values] fixed_values;  // read only where a parameter is fixed

// The coordinates of the shifts of depends_on. On each row, each adds its multiple to a target.
int<lower=0> n_shifts;
matrix[N, n_shifts] shift_design;
array[n_shifts] int<lower=1, upper=n_coordinates> shift_target;
array[n_shifts] int<lower=0, upper=n_coordinates> shift_source;  // its own place, or 0 if fixed
vector[n_shifts] shift_held;  // read only where it is fixed

int<lower=0, upper=1> pooled;
int<lower=0> n_sds;
int<lower=0> n_effects;
int<lower=0> n_correlations;
array[n_coordinates * pooled] int<lower=0, upper=n_sds> sd_of;  // each coordinate's, or 0 if shared
array[n_coordinates * pooled] int<lower=0> sd_slot;  // its place among those that have that SD
array[n_correlations, 2] int<lower=1, upper=n_sds> correlated_sds;  // the earlier one first
vector<lower=0>[n_correlations] partial_prior_shape;
// The terms of three or more groups whose contrasts have a covariance of their own.
int<lower=0> n_terms;
int<lower=0> n_term_values;
array[n_terms, 3] int<lower=1> terms_declared;  // its SD, its contrasts, and the numbers of each
// From theta to the values that the SDs describe: each session's, or else theta itself.
matrix[n_coordinates * pooled, n_coordinates * pooled] session_basis;
matrix[J, n_effects] subject_design;
array[n_effects] vector<lower=0, upper=1>[n_coordinates] has_effect;
matrix<lower=0, upper=1>[J, n_coordinates * pooled] centring;
vector<lower=0>[n_sds] sd_prior_rate;
vector<lower=0>[n_coordinates * pooled] effect_prior_sd;
