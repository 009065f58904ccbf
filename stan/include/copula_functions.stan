// log P(X > x) for a standard normal. Stan's std_normal_lccdf underflows, and the gradient of
// std_normal_lcdf is approximate. Where erfc would underflow, its asymptotic series is exact.
real log_tail(real x) {
  if (x < 25) {
    return log(erfc(x / sqrt2()) / 2);
  }
  real u = inv_square(x);
  return std_normal_lpdf(x) - log(x)
         + log1m(u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u)))));
}

// The normal quantile of the link's probability at x.
real latent(real x, int logit_link) {
  if (!logit_link) {
    return x;
  }
  return x < 0 ? std_normal_log_qf(log_inv_logit(x)) : -std_normal_log_qf(log_inv_logit(-x));
}

// log P(low < X < high), on the side where the difference does not cancel.
// Unless the interval is `closed`, it has no upper end.
real log_between(real low, real high, int closed) {
  if (!closed) {
    return log_tail(low);
  }
  return low + high > 0 ? log_diff_exp(log_tail(low), log_tail(high))
                        : log_diff_exp(log_tail(-high), log_tail(-low));
}

// P(X > x, Y > y) under the correlation r (Owen 1956), for x and y other than 0.
real quadrant(real x, real y, real r) {
  real s = sqrt((1 - r) * (1 + r));
  return (erfc(x / sqrt2()) + erfc(y / sqrt2())) / 4 - 0.5 * (x * y < 0)
         - owens_t(x, (y / x - r) / s) - owens_t(y, (x / y - r) / s);
}

// The log of X's density at x, times P(Y > edge) given that. It is concave in x.
real log_section(real x, real edge, real r) {
  return std_normal_lpdf(x) + log_tail((edge - r * x) / sqrt((1 - r) * (1 + r)));
}

// The log integral of that from a to b, by the tanh-sinh rule, whose points crowd at both ends.
real log_section_integral(real a, real b, real edge, real r) {
  vector[97] terms;
  for (i in 1 : 97) {
    real t = (i - 49) / 16.0;
    real u = pi() * sinh(t);
    terms[i] = log_section(a + (b - a) * inv_logit(u), edge, r)
               + (log(pi() * cosh(t) / 16) + log_inv_logit(u) + log_inv_logit(-u));
  }
  return log(b - a) + log_sum_exp(terms);
}

// log P(low < X < high, Y > edge). Owen's formula has only absolute accuracy, so a small
// probability is integrated, in pieces that end at the peak and where P(Y > edge) is one half.
real log_rectangle(real low, real high, int closed, real edge, real r) {
  if (abs(low * edge * (closed ? high : 1)) > 1e-12) {
    real p = quadrant(low, edge, r) - (closed ? quadrant(high, edge, r) : 0);
    if (p > 1e-6) {
      return log(p);
    }
  }
  real s = sqrt((1 - r) * (1 + r));
  real top = closed ? high : fmax(low, 0) + abs(edge) + 12;
  real peak = low;
  real beyond = top;
  for (i in 1 : 50) {
    real x = (peak + beyond) / 2;
    real u = (edge - r * x) / s;
    if (r / s * exp(std_normal_lpdf(u) - log_tail(u)) > x) {
      peak = x;
    } else {
      beyond = x;
    }
  }
  real negligible = log_section(peak, edge, r) - 40;
  vector[4] ends = [low, top, peak, peak]';
  for (side in 1 : 2) {
    for (i in 1 : 60) {
      if (log_section((peak + ends[side]) / 2, edge, r) >= negligible) {
        break;
      }
      ends[side] = (peak + ends[side]) / 2;
    }
  }
  if (r != 0 && ends[1] < edge / r && edge / r < ends[2]) {
    ends[4] = edge / r;
  }
  ends = sort_asc(ends);
  real total = negative_infinity();
  for (i in 1 : 3) {
    if (ends[i] < ends[i + 1]) {
      total = log_sum_exp(total, log_section_integral(ends[i], ends[i + 1], edge, r));
    }
  }
  return total;
}

// The `count` values that begin at `at`, or zeros for a parameter that the model lacks.
vector part(vector values, int at, int count) {
  return at > 0 ? segment(values, at, count) : zeros_vector(count);
}
