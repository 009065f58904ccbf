// The baseline for the confidence copula: the construction of Ehmsen's "Discrete Confidence", in
// which every discrete outcome has a latent uniform, bounded by its step of the distribution
// function. Times are normal. The binary response is there if `binary` is 1.
functions {
  // Each outcome's lower (side 0) or upper (side 1) bound.
  vector bound(array[] int level, vector cutpoints, int side) {
    vector[rows(cutpoints) + 2] steps = append_row(0, append_row(inv_logit(cutpoints), 1));
    vector[size(level)] result;
    for (t in 1 : size(level)) {
      result[t] = steps[level[t] + side];
    }
    return result;
  }
}
data {
  int<lower=1> N;
  int<lower=2> L;
  int<lower=0, upper=1> binary;
  vector[N] rt;
  array[N] int<lower=1, upper=L> rating;
  array[N * binary] int<lower=1, upper=2> response;
}
parameters {
  real mu;
  real<lower=0> sigma;
  ordered[L - 1] cutpoint;
  vector[binary] binary_intercept;
  cholesky_factor_corr[2 + binary] root;
  vector<lower=bound(rating, cutpoint, 0), upper=bound(rating, cutpoint, 1)>[N] u_rating;
  vector<lower=bound(response, -binary_intercept, 0),
         upper=bound(response, -binary_intercept, 1)>[N * binary] u_response;
}
model {
  // The bounds' Jacobians supply the probabilities of the discrete outcomes.
  matrix[2 + binary, N] normals;
  normals[1] = ((rt - mu) / sigma)';
  normals[2] = inv_Phi(u_rating)';
  if (binary) {
    normals[3] = inv_Phi(u_response)';
  }
  target += 0.5 * (dot_self(to_vector(normals))
                   - dot_self(to_vector(mdivide_left_tri_low(root, normals))))
            - N * sum(log(diagonal(root)));
  rt ~ normal(mu, sigma);
  mu ~ normal(0, 3);
  sigma ~ normal(0, 3);
  cutpoint ~ normal(0, 2);
  binary_intercept ~ normal(0, 2);
  root ~ lkj_corr_cholesky(2);
}
generated quantities {
  real rho = root[2, 1];
  real rho_binary_rt = binary ? root[3, 1] : 0;
  real rho_confidence_binary = binary ? dot_product(root[2], root[3]) : 0;
}
