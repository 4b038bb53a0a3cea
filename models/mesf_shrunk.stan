// Multilevel Moran eigenvector spatial filter that shrinks every candidate, the finer patterns most.
//
//   y     = X * beta + alpha[area] + e,   e ~ normal(0, sigma)
//   alpha = intercept + Z * gamma + E * delta + u,   u ~ normal(0, tau)
//   delta ~ normal(0, omega * eigenvalue_ratio^kappa)
//
// u is integrated out while sampling, and drawn afterwards.
functions {
  #include functions/whitening.stan
  #include functions/sales.stan
  #include functions/independent.stan
  #include functions/shrinkage.stan
}
data {
  // Sales, as sufficient statistics. X is centred.
  int<lower=1> N;                            // sales
  int<lower=1> J;                            // areas
  int<lower=0> K;                            // sale terms
  vector<lower=0>[J] n;                      // sales in each area
  vector[J] y_mean;                          // area means of y
  matrix[J, K] X_mean;                       // area means of X
  matrix[K + 1, K + 1] within;               // factor of the within-area scatter of [X y]

  // Areas. Z is centred.
  int<lower=0> M;                            // area terms
  matrix[J, M] Z;
  int<lower=0> V;                            // Moran eigenvectors
  matrix[J, V] E;
  vector<lower=0>[V] eigenvalue_ratio;       // |lambda| / largest lambda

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
  array[2] real omega_prior;                 // degrees of freedom, scale
  array[2] real kappa_prior;                 // shape, rate

  // Pre-fit: constants of the changes of variables in functions/whitening.stan
  int<lower=0> P;                            // coefficients that are sampled
  array[3] vector[2 + S] scale_map;
  array[2] real pooling;
  tuple(matrix[P, 4], matrix[P, 4], matrix[P, P], matrix[S > 0 ? P : 0, S > 0 ? P : 0],
        vector[S > 0 ? K : 0]) coef_map;
  array[2] vector[2] shrinkage_map;
  matrix[V, 4 + P] delta_estimate;
  vector[V] delta_information;
  matrix[V, V] delta_blend;
}
transformed data {
  real sold = count_sold(n);
}
parameters {
  vector[2 + S] scale_raw;
  vector[P] coef_raw;
  vector[2] shrinkage_raw;
  vector[V] delta_raw;
}
transformed parameters {
  real intercept;
  vector[K] beta;
  vector[M] gamma;
  vector[V] delta;
  real sigma;
  real tau;
  real omega;
  real kappa;
  vector[S] smooth_sd;
  {
    vector[2 + S] scale = area_scales_jacobian(scale_raw, scale_map, pooling);
    sigma = scale[1];
    tau = scale[2];
    smooth_sd = tail(scale, S);
    vector[4] at = features(sigma, tau, 0, pooling[1]);
    vector[P] coef = coefficients_jacobian(coef_raw, at, penalties(penalty, smooth_sd), coef_map);
    beta = part(coef, 0, K, sigma);
    gamma = part(coef, K, M, sigma);
    intercept = coef[P];
    vector[2] shrinkage = positive_jacobian(shrinkage_raw, shrinkage_map);
    omega = shrinkage[1];
    kappa = shrinkage[2];
    delta = shrunk_jacobian(
      delta_raw, omega * pow(eigenvalue_ratio, kappa), at, coef, delta_estimate, delta_information, delta_blend);
  }
}
model {
  // y ~ normal(X * beta + alpha[area], sigma), with u ~ normal(0, tau) integrated out
  vector[J] residual = y_mean - X_mean * beta - (intercept + Z * gamma + E * delta);
  within ~ within(beta, sigma, N - sold);
  residual ~ pooled(sigma, tau, n, sold);

  intercept ~ normal(intercept_prior[1], intercept_prior[2]);
  beta ~ penalised(beta_mean, beta_precision, penalty, smooth_sd);
  gamma ~ normal(gamma_prior[1], gamma_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  delta ~ normal(0, omega * pow(eigenvalue_ratio, kappa));
  omega ~ student_t(omega_prior[1], 0, omega_prior[2]);
  kappa ~ gamma(kappa_prior[1], kappa_prior[2]);
}
generated quantities {
  vector[J] alpha = intercept + Z * gamma + E * delta;
  alpha += pooled_rng(y_mean - X_mean * beta - alpha, sigma, tau, n);
}
