// HSAR with heavy-tailed errors.
//
//   y     = X * beta + alpha[area] + e,   e ~ student_t(nu, 0, sigma)
//   alpha = intercept + (I - rho * W)^-1 * (Z * gamma + u),   u ~ normal(0, tau)
//
// The intercept is integrated out of the density of alpha, and restored from its exact conditional.
functions {
  #include functions/whitening.stan
  #include functions/effects.stan
  #include functions/dense_effects.stan
  #include functions/sales.stan
  #include functions/spatial.stan
}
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
  int<lower=1> T;
  vector[T] log_det_series;                  // Chebyshev series of log|I - rho * W|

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
  array[2] real nu_prior;                    // shape, rate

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

  // The same for Student-t errors
  array[2] vector[1] nu_map;
  vector[J] working_mean;                    // area means of the pre-fit's working response
  matrix[J, K] X_mean;
  int<lower=0, upper=1> exact;
  matrix[exact ? (J + 1) * (J + P + 2) : 0, 5] exact_map;
}
transformed data {
  vector[J] row_sums = sum_rows(W);
}
parameters {
  vector[2 + S] scale_raw;
  real rho_raw;
  vector[1] nu_raw;
  vector[P] coef_raw;
  vector[J] alpha_raw;
  real intercept_raw;
}
transformed parameters {
  vector[K] beta;
  vector[M] gamma;
  vector[J] alpha;
  real sigma;
  real tau;
  real rho;
  real nu = 1 + positive_jacobian(nu_raw, nu_map)[1];
  vector[S] smooth_sd;
  vector[3] field_sums;                      // all that the density of alpha needs
  {
    vector[2 + S] scale = area_scales_jacobian(scale_raw, scale_map, pooling);
    // Sample the sd of normal errors that would carry the same information.
    real noise = scale[1];
    sigma = noise * sqrt((nu + 1) / (nu + 3));
    jacobian += 0.5 * log((nu + 1) / (nu + 3));
    tau = scale[2];
    rho = rho_jacobian(rho_raw, tau / noise, pooling[1], rho_map, rho_bounds);
    smooth_sd = tail(scale, S);
    vector[4] at = features(noise, tau, rho, pooling[1]);
    vector[P] coef = coefficients_jacobian(coef_raw, at, penalties(penalty, smooth_sd), coef_map);
    beta = part(coef, 0, K, sigma);
    gamma = part(coef, K, M, sigma);

    vector[4] weight = precision_weights(noise, tau, rho);
    if (exact) {
      alpha = exact_effects_jacobian(alpha_raw, coef, weight, exact_map);
    } else {
      vector[J] z = correlated_jacobian(alpha_raw, weight, modes, blend_map);
      vector[J] departure = departures_jacobian(z, append_row(at, coef), weight, pull_map, precision_map);
      alpha = working_mean - X_mean * beta + departure;
    }
    vector[J] v = alpha - intercept_prior[1];
    field_sums = sar_sums(v, Z * gamma, rho, W, row_sums);
  }
}
model {
  y ~ student_t(nu, X * beta + alpha[area], sigma);

  // (I - rho * W) * (alpha - intercept) ~ normal(Z * gamma, tau)
  field_sums ~ field(tau, intercept_prior[2], J);
  target += log_det(rho, rho_bounds, log_det_series);
  intercept_raw ~ std_normal();

  beta ~ penalised(beta_mean, beta_precision, penalty, smooth_sd);
  gamma ~ normal(gamma_prior[1], gamma_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  (rho - rho_bounds[1]) / (rho_bounds[2] - rho_bounds[1]) ~ beta(rho_prior[1], rho_prior[2]);
  nu ~ gamma(nu_prior[1], nu_prior[2]);
}
generated quantities {
  real intercept = level(intercept_raw, field_sums, tau, intercept_prior);
}
