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

// One parameter's numbers, from its coordinates.
vector onto_support(vector u, int support) {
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
  }
  return softmax(sum_to_zero(u));  // a simplex
}

// log |dx/du| of onto_support.
real support_log_jacobian(vector u, vector x, int support) {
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
    }
  }
  return total;
}

// The normalised log density of one parameter's numbers. Each number has the settings a and b.
real prior_log_density(vector x, int support, int prior, data vector a, data vector b) {
  if (prior == 1 && support == 5) {  // sorted normals
    return normal_lpdf(x | a, b) + lgamma(rows(x) + 1.0);
  } else if (prior == 1 && support == 6) {  // centred normals, which have one dimension fewer
    return normal_lpdf(x | 0, b) - normal_lpdf(0 | 0, b[1]);
  } else if (prior == 1) {
    return normal_lpdf(x | a, b);
  } else if (prior == 2) {
    return normal_lpdf(x | 0, a) + rows(x) * log2();
  } else if (prior == 3) {
    return exponential_lpdf(x | a);
  } else if (prior == 4) {
    return beta_lpdf(x | a, b);
  } else if (prior == 5) {  // LKJ: (x + 1) / 2 is Beta(eta, eta)
    vector[rows(x)] unit = (x + 1) / 2;
    return beta_lpdf(unit | a, a) - rows(x) * log2();
  }
  return dirichlet_lpdf(x | a);
}

// Every parameter's numbers, in the order declared, the fixed ones included.
vector constrained(vector theta, array[,] int declared, data vector fixed) {
  vector[rows(fixed)] values = fixed;
  int number = 1;
  int coordinate = 1;
  for (p in declared) {
    if (p[4] > 0) {
      values[number : number + p[3] - 1] = onto_support(segment(theta, coordinate, p[4]), p[1]);
    }
    number += p[3];
    coordinate += p[4];
  }
  return values;
}

// The log prior of the free parameters' numbers, and the log Jacobian that takes it to theta.
vector prior_and_jacobian(vector theta, array[,] int declared, data vector a, data vector b) {
  vector[2] total = zeros_vector(2);
  int number = 1;
  int coordinate = 1;
  for (p in declared) {
    if (p[4] > 0) {
      vector[p[4]] u = segment(theta, coordinate, p[4]);
      vector[p[3]] x = onto_support(u, p[1]);
      total[1] += prior_log_density(x, p[1], p[2], segment(a, number, p[3]),
                                    segment(b, number, p[3]));
      total[2] += support_log_jacobian(u, x, p[1]);
    }
    number += p[3];
    coordinate += p[4];
  }
  return total;
}
