// HSEM: what the terms leave unexplained is spatially correlated (no spillovers).
//
//   y     = X * beta + alpha[area] + e,   e ~ normal(0, sigma)
//   alpha = intercept + Z * gamma + (I - rho * W)^-1 * u,   u ~ normal(0, tau)
//
// The plain form, one row a sale: copy it, change it and pass it as `stan_file`.
data {
  // Sales. X is centred.
  int<lower=1> N;                            // sales
  int<lower=1> J;                            // areas
  int<lower=0> K;                            // sale terms
  vector[N] y;
  matrix[N, K] X;
  array[N] int<lower=1, upper=J> area;

  // Areas. Z is centred.
  int<lower=0> M;                            // area terms
  matrix[J, M] Z;
  int<lower=0> W_links;
  tuple(vector[W_links], array[W_links] int, array[J + 1] int) W;  // weights, in CSR form
  array[2] real rho_bounds;
  array[2] vector[J] eigenvalues;            // of W: real and imaginary parts

  // Priors
  array[2] real intercept_prior;             // mean, sd
  vector[K] beta_mean;
  vector<lower=0>[K] beta_precision;         // zero where a smooth's penalty stands in
  int<lower=0> S;                            // smooth scales
  matrix<lower=0>[K, S] penalty;
  array[2] vector[S] smooth_sd_prior;        // degrees of freedom, scale
  array[2] vector[M] gamma_prior;            // mean, sd
  array[2] real sigma_prior;                 // degrees of freedom, scale
  array[2] real tau_prior;                   // degrees of freedom, scale
  array[2] real rho_prior;                   // beta shapes

  vector<lower=0>[K] beta_unit;              // a typical size of each coefficient, to sample in
  int<lower=0, upper=1> keep_log_lik;
  int<lower=0, upper=1> keep_y_rep;
}
transformed data {
  real y_centre = mean(y);
  real y_unit = sd(y);
}
parameters {
  real<offset=y_centre, multiplier=y_unit> intercept;
  vector<multiplier=beta_unit>[K] beta;
  vector<multiplier=gamma_prior[2] / 2.5>[M] gamma;
  vector<offset=y_centre, multiplier=y_unit>[J] alpha;
  real<lower=0> sigma;
  real<lower=0> tau;
  real<lower=rho_bounds[1], upper=rho_bounds[2]> rho;
  vector<lower=0>[S] smooth_sd;
}
model {
  y ~ normal_id_glm(X, alpha[area], beta, sigma);

  vector[J] v = alpha - intercept - Z * gamma;
  v - rho * csr_matrix_times_vector(J, J, W.1, W.2, W.3, v) ~ normal(0, tau);
  target += 0.5 * sum(log(square(1 - rho * eigenvalues[1]) + square(rho * eigenvalues[2])));

  vector[K] precision = S > 0 ? beta_precision + penalty * inv_square(smooth_sd) : beta_precision;
  intercept ~ normal(intercept_prior[1], intercept_prior[2]);
  beta ~ normal(beta_mean, inv_sqrt(precision));
  gamma ~ normal(gamma_prior[1], gamma_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  (rho - rho_bounds[1]) / (rho_bounds[2] - rho_bounds[1]) ~ beta(rho_prior[1], rho_prior[2]);
}
generated quantities {
  vector[keep_log_lik ? N : 0] log_lik;
  for (i in 1:rows(log_lik)) {
    log_lik[i] = normal_lpdf(y[i] | X[i] * beta + alpha[area[i]], sigma);
  }
  vector[keep_y_rep ? N : 0] y_rep;
  for (i in 1:rows(y_rep)) {
    y_rep[i] = normal_rng(X[i] * beta + alpha[area[i]], sigma);
  }
  real log_effects = 0.5 * sum(log(square(1 - rho * eigenvalues[1]) + square(rho * eigenvalues[2])));
  {
    vector[J] v = alpha - intercept - Z * gamma;
    log_effects += normal_lpdf(v - rho * csr_matrix_times_vector(J, J, W.1, W.2, W.3, v) | 0, tau);
  }
}
