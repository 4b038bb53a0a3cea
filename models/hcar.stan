// HCAR: Leroux's conditional autoregressive area effects.
//
//   y     = X * beta + alpha[area] + e,   e ~ normal(0, sigma)
//   alpha = intercept + Z * gamma + v,   v ~ multi_normal(0, tau^2 * Q^-1)
//   Q     = rho * (D - C) + (1 - rho) * I
//
// The intercept is integrated out of the density of alpha, and restored from its exact conditional.
// Where the data say little of tau or rho, ph.fit samples this posterior by spatial_marginal.stan.
functions {
  #include functions/whitening.stan
  #include functions/effects.stan
  #include functions/sales.stan
  #include functions/spatial.stan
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
  int<lower=0> C_links;
  tuple(vector[C_links], array[C_links] int, array[J + 1] int) C;  // neighbours, in CSR form
  array[2] real rho_bounds;
  int<lower=1> T;
  vector[T] log_det_series;                  // Chebyshev series of log|Q| / 2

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

  // Pre-fit: constants of the changes of variables in functions/whitening.stan
  int<lower=0> P;                            // coefficients that are sampled
  array[3] vector[2 + S] scale_map;
  array[2] real pooling;
  tuple(matrix[P, 4], matrix[P, 4], matrix[P, P], matrix[S > 0 ? P : 0, S > 0 ? P : 0],
        vector[S > 0 ? K : 0]) coef_map;
  array[4] real rho_map;

  // The same for functions/effects.stan
  matrix[J, 4 + P] pull_map;
  matrix[J, 4] precision_map;
  int<lower=0> R;                            // broad patterns
  matrix[J, R] modes;
  int<lower=J> blend_links;
  tuple(matrix[R, 4], matrix[R, 4], vector[blend_links], array[blend_links] int, array[J + 1] int) blend_map;

  int<lower=0, upper=1> keep_alpha;          // 0 halves the output; alpha then follows from alpha_raw
}
transformed data {
  real sold = count_sold(n);
  vector[J] degree = sum_rows(C);
}
parameters {
  vector[2 + S] scale_raw;
  real rho_raw;
  vector[P] coef_raw;
  vector[J] alpha_raw;
  real intercept_raw;
}
transformed parameters {
  vector[K] beta;
  vector[M] gamma;
  vector[keep_alpha ? J : 0] alpha;
  real sigma;
  real tau;
  real rho;
  vector[S] smooth_sd;
  real between_sums;                         // all that the density of y needs of alpha
  vector[3] field_sums;                      // all that the density of alpha needs
  {
    vector[2 + S] scale = area_scales_jacobian(scale_raw, scale_map, pooling);
    sigma = scale[1];
    tau = scale[2];
    rho = rho_jacobian(rho_raw, tau / sigma, pooling[1], rho_map, rho_bounds);
    smooth_sd = tail(scale, S);
    vector[4] at = features(sigma, tau, rho, pooling[1]);
    vector[P] coef = coefficients_jacobian(coef_raw, at, penalties(penalty, smooth_sd), coef_map);
    beta = part(coef, 0, K, sigma);
    gamma = part(coef, K, M, sigma);

    vector[4] weight = precision_weights(sigma, tau, rho);
    vector[J] z = correlated_jacobian(alpha_raw, weight, modes, blend_map);
    vector[J] departure = departures_jacobian(z, append_row(at, coef), weight, pull_map, precision_map);
    vector[J] effect = y_mean - X_mean * beta + departure;
    if (keep_alpha) {
      alpha = effect;
    }
    between_sums = dot_product(n .* departure, departure);
    vector[J] v = effect - intercept_prior[1] - Z * gamma;
    field_sums = car_sums(v, rho, C, degree);
  }
}
model {
  // y ~ normal(X * beta + alpha[area], sigma)
  within ~ within(beta, sigma, N - sold);
  between_sums ~ squares(sigma, sold);

  // alpha ~ multi_normal(intercept + Z * gamma, tau^2 * Q^-1)
  field_sums ~ field(tau, intercept_prior[2], J);
  target += log_det(rho, rho_bounds, log_det_series);
  intercept_raw ~ std_normal();

  beta ~ penalised(beta_mean, beta_precision, penalty, smooth_sd);
  gamma ~ normal(gamma_prior[1], gamma_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  (rho - rho_bounds[1]) / (rho_bounds[2] - rho_bounds[1]) ~ beta(rho_prior[1], rho_prior[2]);
}
generated quantities {
  real intercept = level(intercept_raw, field_sums, tau, intercept_prior);
}
