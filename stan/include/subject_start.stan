int n = last_row[j] - first_row[j] + 1;
array[n] int own = linspaced_int_array(n, first_row[j], max(last_row[j], first_row[j]));
vector[n_values] values = constrained(theta[j], declared, fixed_values);
vector[n] terms;
