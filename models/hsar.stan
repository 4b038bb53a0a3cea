// HSAR: an area's effect depends on its neighbours' effects (global spillovers).
//
//   y     = X * beta + alpha[area] + e,   e ~ normal(0, sigma) or student_t(nu, 0, sigma), perhaps skewed
//   alpha = intercept + (I - rho * W)^-1 * (Z * gamma + u),   u ~ normal(0, tau)
//
// Outer levels of nested areas add u_outer ~ normal(0, tau_outer) to alpha.
functions {
  #include functions/scales.stan
  #include functions/change_of_variables.stan
  #include functions/sales.stan
  #include functions/spatial.stan
}
data {
  #include blocks/sales_data.stan

  // This model's own
  int<lower=0> W_links;
  tuple(vector[W_links], array[W_links] int, array[J + 1] int) W;  // weights, in CSR form
  array[2] real rho_bounds;
  int<lower=1> T;
  vector[T] log_det_series;                  // Chebyshev series of the log-determinant
  array[2] real tau_prior;                   // degrees of freedom, scale
  array[2] real rho_prior;                   // beta shapes

  #include blocks/prefit_data.stan
}
parameters {
  vector[n_hyper] hyper_raw;
  vector[n_unknowns] raw;
}
transformed parameters {
  real intercept;
  vector[K] beta;
  vector[G] noise_beta;
  vector[M] gamma;
  vector[R] term_effects;
  vector[U] u_outer;
  vector[J] alpha;
  real sigma;
  real nu;                                   // infinite for normal errors
  real skew;                                 // 0 unless they are skewed
  real tau;
  real rho;
  vector[O] tau_outer;
  vector[S] smooth_sd;
  {
    real noise;
    vector[O + S] scales;
    (noise, sigma, nu, skew, tau, rho, scales)
      = hyperparameters_jacobian(hyper_raw, hyper_map, t_errors + skewed, 1, rho_bounds);
    tau_outer = scales[1:O];
    smooth_sd = scales[O + 1:O + S];

    vector[3] area_weights = [1, rho, square(rho)]' / square(tau);
    vector[n_weights] weights = precision_weights(noise, area_weights, scales);
    vector[n_unknowns] x = gaussians_jacobian(raw, weights, centre, conditional_map, mode_map, stretch_map,
                                            rotation_map, n_unrotated, dense_map, diagonal_map, sparse_map);
    int P = K + G + M + 1;
    beta = x[1:K];
    noise_beta = x[K + 1:K + G];
    gamma = x[K + G + 1:K + G + M];
    intercept = x[P];
    term_effects = x[P + 1:P + R];
    u_outer = x[P + R + 1:P + R + U];
    alpha = x[P + R + U + 1:n_unknowns];
    if (A_links > 0) {  // x has the intercept for uncentred A
      intercept += dot_product(A_centre, term_effects);
      alpha += rep_vector(dot_product(A_centre, term_effects), J);
    }
  }
}
model {
  vector[N] mu = X * beta + alpha[area];
  #include blocks/terms.stan
  y ~ sales(mu, sigma, log_spread, nu, skew, count);
  alpha ~ sar(nested(intercept, u_outer, enclosing, J), Z * gamma, tau, rho, W);
  target += log_det(rho, rho_bounds, log_det_series);
  u_outer ~ normal(0, tau_outer[level]);

  intercept + X_centre * beta ~ normal(intercept_prior[1], intercept_prior[2]);
  beta ~ penalised(beta_mean, beta_precision, penalty, smooth_sd);
  noise_beta ~ penalised(noise_mean, noise_precision, noise_penalty, smooth_sd);
  term_effects ~ pooled(smooth_sd, effect_counts);
  gamma ~ normal(gamma_prior[1], gamma_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  tau_outer ~ student_t(tau_outer_prior[1], 0, tau_outer_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  (rho - rho_bounds[1]) / (rho_bounds[2] - rho_bounds[1]) ~ beta(rho_prior[1], rho_prior[2]);
  if (t_errors) {
    nu ~ gamma(nu_prior[1], nu_prior[2]);
  }
  if (skewed) {
    skew ~ normal(skew_prior[1], skew_prior[2]);
  }
}
generated quantities {
  real log_effects = sar_lpdf(alpha | nested(intercept, u_outer, enclosing, J), Z * gamma, tau, rho, W)
                     + log_det(rho, rho_bounds, log_det_series) + normal_lpdf(u_outer | 0, tau_outer[level]);
  #include blocks/sale_quantities.stan
}
