// Hedonic regression: areas differ only by their terms.
//
//   y     = X * beta + alpha[area] + e,   e ~ normal(0, sigma)
//   alpha = intercept + Z * gamma
functions {
  #include functions/whitening.stan
  #include functions/sales.stan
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

  // Priors
  array[2] real intercept_prior;             // mean, sd
  vector[K] beta_mean;
  vector<lower=0>[K] beta_precision;         // zero where a smooth's penalty stands in
  int<lower=0> S;                            // smooth scales
  matrix<lower=0>[K, S] penalty;
  array[2] vector[S] smooth_sd_prior;        // degrees of freedom, scale
  array[2] vector[M] gamma_prior;            // mean, sd
  array[2] real sigma_prior;                 // degrees of freedom, scale

  // Pre-fit: constants of the changes of variables in functions/whitening.stan
  int<lower=0> P;                            // coefficients that are sampled
  array[3] vector[1 + S] scale_map;
  tuple(matrix[P, 4], matrix[P, 4], matrix[P, P], matrix[S > 0 ? P : 0, S > 0 ? P : 0],
        vector[S > 0 ? K : 0]) coef_map;
}
transformed data {
  real sold = count_sold(n);
}
parameters {
  vector[1 + S] scale_raw;
  vector[P] coef_raw;
}
transformed parameters {
  real intercept;
  vector[K] beta;
  vector[M] gamma;
  real sigma;
  vector[S] smooth_sd;
  {
    vector[1 + S] scale = scales_jacobian(scale_raw, scale_map);
    sigma = scale[1];
    smooth_sd = tail(scale, S);
    vector[4] at = features(sigma, 0, 0, 1);
    vector[P] coef = coefficients_jacobian(coef_raw, at, penalties(penalty, smooth_sd), coef_map);
    beta = part(coef, 0, K, sigma);
    gamma = part(coef, K, M, sigma);
    intercept = coef[P];
  }
}
model {
  // y ~ normal(X * beta + alpha[area], sigma)
  vector[J] residual = y_mean - X_mean * beta - (intercept + Z * gamma);
  within ~ within(beta, sigma, N - sold);
  residual ~ between(sigma, n, sold);

  intercept ~ normal(intercept_prior[1], intercept_prior[2]);
  beta ~ penalised(beta_mean, beta_precision, penalty, smooth_sd);
  gamma ~ normal(gamma_prior[1], gamma_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
}
generated quantities {
  vector[J] alpha = intercept + Z * gamma;
}
