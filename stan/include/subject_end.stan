for (t in 1 : n) {
  if (!is_scored[own[t]]) {
    terms[t] = 0;
  }
}
log_lik_total += sum(terms);
if (pointwise) {
  row_terms[own] = terms;
}
