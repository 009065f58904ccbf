log_lik_total += sum(terms);
if (pointwise) {
  log_lik[own] = terms;
}
