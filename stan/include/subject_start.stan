int n = last_row[j] - first_row[j] + 1;
array[n] int own = linspaced_int_array(n, first_row[j], max(last_row[j], first_row[j]));
vector[n_values] values = constrained(theta[j], declared, fixed_values, prior_bounds);
vector[n] terms;
// The values with the shifts of depends_on: for each trial or, if nothing varies, once for all.
array[n_shifts > 0 && n > 0 ? n : 1] vector[n_values] trial_values;
trial_values[1] = values;
for (t in 1 : (n_shifts > 0 ? n : 0)) {
  if (t > 1 && squared_distance(shift_design[own[t]], shift_design[own[t - 1]]) == 0) {
    trial_values[t] = trial_values[t - 1];
  } else {
    vector[n_coordinates] moved = theta[j];
    for (s in 1 : n_shifts) {
      real shift = shift_source[s] > 0 ? theta[j, shift_source[s]] : shift_held[s];
      moved[shift_target[s]] += shift_design[own[t], s] * shift;
    }
    trial_values[t] = constrained(moved, declared, fixed_values, prior_bounds);
  }
}
