// CmdStan scores a batch of given points only into generated quantities.
vector[N * pointwise] log_lik = row_terms;
