log_lik_total += sum(terms);
if (pointwise) {
  row_terms[own] = terms;
}
