// Supports and priors. A row of `declared` describes one parameter: its support, its prior, how
// many numbers it has, and how many unconstrained coordinates (none if it is fixed).
// The codes are those of SUPPORTS and PRIORS in fastproto/inference/stan/data.py.

// u times the Helmert basis, whose row i is i ones, then -i, over sqrt(i (i + 1)).
vector sum_to_zero(vector u) {
  vector[rows(u) + 1] x = zeros_vector(rows(u) + 1);
  for (i in 1 : rows(u)) {
    real share = u[i] / sqrt(i * (i + 1));
    for (k in 1 : i) {
      x[k] += share;
    }
    x[i + 1] -= i * share;
  }
  return x;
}

// Numbers between a prior's bounds, of which one may be infinite.
vector onto_interval(vector u, data array[] real bounds) {
  if (is_inf(bounds[2])) {
    return bounds[1] + exp(u);
  } else if (is_inf(bounds[1])) {
    return bounds[2] - exp(-u);
  }
  return bounds[1] + (bounds[2] - bounds[1]) * inv_logit(u);
}

// One parameter's numbers, from its coordinates.
vector onto_support(vector u, int support, data array[] real bounds) {
  if (support == 1) {
    return u;
  } else if (support == 2) {  // positive
    return exp(u);
  } else if (support == 3) {  // between 0 and 1
    return inv_logit(u);
  } else if (support == 4) {  // a correlation
    return tanh(u);
  } else if (support == 5) {  // ordered: the first number, then the log gaps
    vector[rows(u)] x = u;
    for (i in 2 : rows(u)) {
      x[i] = x[i - 1] + exp(u[i]);
    }
    return x;
  } else if (support == 6) {
    return sum_to_zero(u);
  } else if (support == 8) {
    return onto_interval(u, bounds);
  } else if (support == 9) {  // the logarithm of the number that has the prior
    return log(onto_interval(u, bounds));
  }
  return softmax(sum_to_zero(u));  // a simplex
}

// log |dx/du| of onto_support.
real support_log_jacobian(vector u, vector x, int support, data array[] real bounds) {
  real total = support == 7 ? log(1.0 * rows(x)) / 2 : 0;
  for (i in 1 : rows(x)) {
    if (support == 2 || (support == 5 && i > 1)) {
      total += u[i];
    } else if (support == 3) {
      total += log_inv_logit(u[i]) + log_inv_logit(-u[i]);
    } else if (support == 4) {
      total += log(4) + log_inv_logit(2 * u[i]) + log_inv_logit(-2 * u[i]);
    } else if (support == 7) {
      total += log(x[i]);
    } else if (support == 8 && is_inf(bounds[2] - bounds[1])) {
      total += is_inf(bounds[2]) ? u[i] : -u[i];
    } else if (support == 8) {
      total += log(bounds[2] - bounds[1]) + log_inv_logit(u[i]) + log_inv_logit(-u[i]);
    }
  }
  return total;
}

// The log of the mass between two bounds, of a Student t or, with 0 degrees of freedom, a normal.
real log_mass(data array[] real bounds, data real df, data real location, data real scale) {
  real direction = bounds[1] > location ? -1 : 1;  // mirror the upper tail, for precision
  array[2] real below;
  for (i in 1 : 2) {
    real z = direction * (bounds[i] - location) / scale;
    below[i] = is_inf(z) ? z > 0 : (df > 0 ? student_t_cdf(z | df, 0, 1) : Phi(z));
  }
  return log(abs(below[2] - below[1]));
}

// The normalised log density of one parameter's numbers, apart from the factor for their order.
// Each number has the settings a, b and c.
real prior_log_density(vector x, int support, int prior, data vector a, data vector b,
                       data vector c, data array[] real bounds) {
  if (prior == 1 && support == 6) {  // centred normals, which have one dimension fewer
    return normal_lpdf(x | 0, b) - normal_lpdf(0 | 0, b[1]);
  } else if (prior == 1) {
    return normal_lpdf(x | a, b) - rows(x) * log_mass(bounds, 0, a[1], b[1]);
  } else if (prior == 2) {
    return normal_lpdf(x | 0, a) + rows(x) * log2();
  } else if (prior == 3) {
    return exponential_lpdf(x | a);
  } else if (prior == 4) {
    return beta_lpdf(x | a, b);
  } else if (prior == 5) {  // LKJ: (x + 1) / 2 is Beta(eta, eta)
    vector[rows(x)] unit = (x + 1) / 2;
    return beta_lpdf(unit | a, a) - rows(x) * log2();
  } else if (prior == 6) {
    return dirichlet_lpdf(x | a);
  } else if (prior == 7) {
    return student_t_lpdf(x | a, b, c) - rows(x) * log_mass(bounds, a[1], b[1], c[1]);
  } else if (prior == 8) {  // uniform
    return -rows(x) * log(bounds[2] - bounds[1]);
  } else if (prior == 9) {
    return gamma_lpdf(x | a, b);
  }
  return lognormal_lpdf(x | a, b);
}

// Every parameter's numbers, in the order declared, the fixed ones included.
vector constrained(vector theta, array[,] int declared, data vector fixed,
                   data array[,] real bounds) {
  vector[rows(fixed)] values = fixed;
  int number = 1;
  int coordinate = 1;
  for (i in 1 : size(declared)) {
    array[4] int p = declared[i];
    if (p[4] > 0) {
      vector[p[4]] u = segment(theta, coordinate, p[4]);
      values[number : number + p[3] - 1] = onto_support(u, p[1], bounds[i]);
    }
    number += p[3];
    coordinate += p[4];
  }
  return values;
}

// The log prior of the free parameters' numbers, and the log Jacobian that takes it to theta.
vector prior_and_jacobian(vector theta, array[,] int declared, data array[] vector settings,
                          data array[,] real bounds) {
  vector[2] total = zeros_vector(2);
  int first = 1;
  int coordinate = 1;
  for (i in 1 : size(declared)) {
    array[4] int p = declared[i];
    if (p[4] > 0) {
      int last = first + p[3] - 1;
      int support = min(p[1], 8);  // the prior of support 9 is on the interval itself
      vector[p[4]] u = segment(theta, coordinate, p[4]);
      vector[p[3]] x = onto_support(u, support, bounds[i]);
      total[1] += prior_log_density(x, support, p[2], settings[1, first : last],
                                    settings[2, first : last], settings[3, first : last], bounds[i]);
      total[1] += support == 5 ? lgamma(p[3] + 1.0) : 0;  // sorted draws
      total[2] += support_log_jacobian(u, x, support, bounds[i]);
    }
    first += p[3];
    coordinate += p[4];
  }
  return total;
}

// The Cholesky factor of the coordinates' correlations, from the partial correlations between pairs
// of SDs, which come row by row. Two coordinates are correlated only if they have the same slot.
matrix correlation_root(vector partial, array[,] int pairs, array[] int sd_of, array[] int slot) {
  int d = size(sd_of);
  matrix[d, d] root = identity_matrix(d);
  for (p in 1 : size(pairs)) {
    for (i in 1 : d) {
      for (k in 1 : i - 1) {
        if (sd_of[k] == pairs[p, 1] && sd_of[i] == pairs[p, 2] && slot[k] == slot[i]) {
          root[i, k] = root[i, i] * partial[p];
          root[i, i] *= sqrt(1 - square(partial[p]));
        }
      }
    }
  }
  return root;
}

// A lower triangle whose first entry is 1. u holds the rest by rows, with logs on the diagonal.
matrix term_triangle(vector u, int k) {
  matrix[k, k] triangle = identity_matrix(k);
  int place = 1;
  for (i in 2 : k) {
    for (l in 1 : i) {
      triangle[i, l] = l == i ? exp(u[place]) : u[place];
      place += 1;
    }
  }
  return triangle;
}

// The log density of that u, if the triangle is a multiple of the Cholesky factor of a Wishart
// matrix with k + 1 degrees of freedom.
real triangle_log_density(matrix triangle) {
  int k = rows(triangle);
  real half = k * (k + 1) / 2.0;
  vector[k] freedom = reverse(linspaced_vector(k, 2, k + 1));
  return lgamma(half) - sum(lgamma(freedom / 2)) + (k - 1) * (log2() - k * log(pi()) / 4)
         + dot_product(freedom, log(diagonal(triangle))) - half * log(sum(square(triangle)));
}

// The coordinates' Cholesky factor, with that of one term's contrasts for each of its numbers.
matrix with_term(matrix root, matrix factor, array[] int term, array[] int sd_of, array[] int slot) {
  matrix[rows(root), rows(root)] whole = root;
  int n = term[3];
  for (i in 1 : size(sd_of)) {
    for (k in 1 : i) {
      if (sd_of[i] == term[1] && sd_of[k] == term[1] && slot[i] % n == slot[k] % n) {
        whole[i, k] = factor[slot[i] %/% n + 1, slot[k] %/% n + 1];
      }
    }
  }
  return whole;
}
