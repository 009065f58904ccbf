target += lprior + log_adjustment + log_lik_total;
