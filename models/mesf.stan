// Multilevel Moran eigenvector spatial filter.
//
//   y     = X * beta + alpha[area] + e,   e ~ normal(0, sigma) or student_t(nu, 0, sigma)
//   alpha = intercept + Z * gamma + E * delta + u,   u ~ normal(0, tau)
//
// Outer levels of nested areas add u_outer ~ normal(0, tau_outer) to alpha.
// Under normal errors, ph.fit has u integrated out while sampling, and drawn afterwards.
functions {
  #include functions/scales.stan
  #include functions/change_of_variables.stan
  #include functions/sales.stan
  #include functions/independent.stan
}
data {
  // Sales
  int<lower=1> N;                            // rows
  int<lower=1> J;                            // areas
  int<lower=0> K;                            // sale terms
  vector[N] y;
  matrix[N, K] X;
  row_vector[K] X_centre;                    // its column means
  array[N] int<lower=1, upper=J> area;
  vector<lower=0>[N] count;                  // sales that each row stands for
  int<lower=0, upper=1> t_errors;            // else the errors are normal

  // Areas. Z is centred.
  int<lower=0> M;                            // area terms
  matrix[J, M] Z;
  int<lower=0> V;                            // Moran eigenvectors
  matrix[J, V] E;
  int<lower=0> O;                            // outer levels
  int<lower=0> U;                            // their units
  array[U] int<lower=1, upper=O> level;
  array[O, J] int<lower=1, upper=U> enclosing;
  int<lower=0, upper=1> integrate_u;         // then the first J rows are the area means
  vector<lower=0>[J] n;                      // sales in each area

  // Priors
  array[2] real intercept_prior;             // mean and sd, at X_centre
  vector[K] beta_mean;
  vector<lower=0>[K] beta_precision;         // zero where a smooth's penalty stands in
  int<lower=0> S;                            // smooth scales
  matrix<lower=0>[K, S] penalty;
  array[2] vector[M] gamma_prior;            // mean, sd
  array[2] vector[V] delta_prior;
  array[2] real sigma_prior;                 // degrees of freedom, scale
  array[2] real tau_prior;
  array[2] vector[O] tau_outer_prior;
  array[2] vector[S] smooth_sd_prior;
  array[2] real nu_prior;                    // shape, rate

  // Pre-fit: constants of functions/change_of_variables.stan, which cannot alter the posterior
  array[6] int<lower=0> sizes;
  matrix[sizes[1], 6] hyper_map;
  array[2] matrix[sizes[2], sizes[3]] conditional_map;
  vector[sizes[2]] centre;
  matrix[sizes[2], sizes[5]] mode_map;
  array[2] matrix[sizes[5], sizes[3]] stretch_map;
  matrix[sizes[2], sizes[4]] dense_map;
  vector[sizes[2]] diagonal_map;
  tuple(vector[sizes[6]], array[sizes[6]] int, array[sizes[2] + 1] int) sparse_map;
  vector[3] inverse_counts;
}
parameters {
  vector[sizes[1]] hyper_raw;
  vector[sizes[2]] raw;
}
transformed parameters {
  real intercept;
  vector[K] beta;
  vector[M] gamma;
  vector[V] delta;
  vector[U] u_outer;
  vector[integrate_u ? 0 : J] u;
  real sigma;
  real nu;                                   // infinite for normal errors
  real tau;
  vector[O] tau_outer;
  vector[S] smooth_sd;
  {
    vector[5 + O + S] hyper = hyperparameters_jacobian(hyper_raw, hyper_map, t_errors, 1, zeros_array(0));
    sigma = hyper[2];
    nu = hyper[3];
    tau = hyper[4];
    tau_outer = hyper[6:5 + O];
    smooth_sd = hyper[6 + O:5 + O + S];

    vector[3] area_weights = inv(square(tau) + square(sigma) * inverse_counts);
    vector[sizes[3]] weights = precision_weights(hyper[1], area_weights, tail(hyper, O + S));
    vector[sizes[2]] x = gaussians_jacobian(
      raw, weights, centre, conditional_map, mode_map, stretch_map, dense_map, diagonal_map, sparse_map);
    beta = x[1:K];
    gamma = x[K + 1:K + M];
    delta = x[K + M + 1:K + M + V];
    intercept = x[K + M + V + 1];
    u_outer = x[K + M + V + 2:K + M + V + U + 1];
    u = x[K + M + V + U + 2:sizes[2]];
  }
}
model {
  vector[J] alpha = nested(intercept, u_outer, enclosing, J) + Z * gamma + E * delta;
  if (integrate_u) {
    y ~ pooled_sales(X * beta + alpha[area], sigma, tau, count, n);
  } else {
    alpha += u;
    y ~ sales(X * beta + alpha[area], sigma, nu, count);
    u ~ normal(0, tau);
  }
  u_outer ~ normal(0, tau_outer[level]);

  intercept + X_centre * beta ~ normal(intercept_prior[1], intercept_prior[2]);
  beta ~ penalised(beta_mean, beta_precision, penalty, smooth_sd);
  gamma ~ normal(gamma_prior[1], gamma_prior[2]);
  delta ~ normal(delta_prior[1], delta_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  tau_outer ~ student_t(tau_outer_prior[1], 0, tau_outer_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  if (t_errors) {
    nu ~ gamma(nu_prior[1], nu_prior[2]);
  }
}
generated quantities {
  vector[J] alpha = nested(intercept, u_outer, enclosing, J) + Z * gamma + E * delta;
  alpha += integrate_u ? pooled_rng(y - X * beta - alpha[area], sigma, tau, n) : u;
}
