// HSLX: an area's effect depends on its neighbours' terms (local spillovers).
//
//   y     = X * beta + alpha[area] + e,   e ~ normal(0, sigma) or student_t(nu, 0, sigma), perhaps skewed
//   alpha = intercept + Z * gamma + W * Z * theta + u,   u ~ normal(0, tau)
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
  #include blocks/sales_data.stan

  // This model's own
  int<lower=0> L;                            // lagged area terms
  matrix[J, L] WZ;
  int<lower=0, upper=1> integrate_u;         // then the first J rows are the area means
  vector<lower=0>[J] n;                      // sales in each area
  array[2] vector[L] theta_prior;            // mean, sd
  array[2] real tau_prior;                   // degrees of freedom, scale

  #include blocks/prefit_data.stan
  vector[3] inverse_counts;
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
  vector[L] theta;
  vector[R] term_effects;
  vector[U] u_outer;
  vector[integrate_u ? 0 : J] u;
  real sigma;
  real nu;                                   // infinite for normal errors
  real skew;                                 // 0 unless they are skewed
  real tau;
  vector[O] tau_outer;
  vector[S] smooth_sd;
  {
    real noise, no_rho;
    vector[O + S] scales;
    (noise, sigma, nu, skew, tau, no_rho, scales)
      = hyperparameters_jacobian(hyper_raw, hyper_map, t_errors + skewed, 1, zeros_array(0));
    tau_outer = scales[1:O];
    smooth_sd = scales[O + 1:O + S];

    vector[3] area_weights = inv(square(tau) + square(sigma) * inverse_counts);
    vector[n_weights] weights = precision_weights(noise, area_weights, scales);
    vector[n_unknowns] x = gaussians_jacobian(raw, weights, centre, conditional_map, mode_map, stretch_map,
                                            rotation_map, n_unrotated, dense_map, diagonal_map, sparse_map);
    int P = K + G + M + L + 1;
    beta = x[1:K];
    noise_beta = x[K + 1:K + G];
    gamma = x[K + G + 1:K + G + M];
    theta = x[P - L:P - 1];
    intercept = x[P];
    term_effects = x[P + 1:P + R];
    u_outer = x[P + R + 1:P + R + U];
    u = x[P + R + U + 1:n_unknowns];
    if (A_links > 0) {  // x has the intercept for uncentred A
      intercept += dot_product(A_centre, term_effects);
    }
  }
}
model {
  vector[J] alpha = nested(intercept, u_outer, enclosing, J) + Z * gamma + WZ * theta;
  if (!integrate_u) {
    alpha += u;
    u ~ normal(0, tau);
  }
  vector[N] mu = X * beta + alpha[area];
  #include blocks/terms.stan
  if (integrate_u) {
    y ~ pooled_sales(mu, sigma, tau, count, n);
  } else {
    y ~ sales(mu, sigma, log_spread, nu, skew, count);
  }
  u_outer ~ normal(0, tau_outer[level]);

  intercept + X_centre * beta ~ normal(intercept_prior[1], intercept_prior[2]);
  beta ~ penalised(beta_mean, beta_precision, penalty, smooth_sd);
  noise_beta ~ penalised(noise_mean, noise_precision, noise_penalty, smooth_sd);
  term_effects ~ pooled(smooth_sd, effect_counts);
  gamma ~ normal(gamma_prior[1], gamma_prior[2]);
  theta ~ normal(theta_prior[1], theta_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  tau_outer ~ student_t(tau_outer_prior[1], 0, tau_outer_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  if (t_errors) {
    nu ~ gamma(nu_prior[1], nu_prior[2]);
  }
  if (skewed) {
    skew ~ normal(skew_prior[1], skew_prior[2]);
  }
}
generated quantities {
  vector[J] alpha = nested(intercept, u_outer, enclosing, J) + Z * gamma + WZ * theta;
  alpha += integrate_u ? pooled_rng(y - X * beta - alpha[area], sigma, tau, n) : u;
  real log_effects = normal_lpdf(u_outer | 0, tau_outer[level]) + normal_lpdf(u | 0, tau);
  #include blocks/sale_quantities.stan
}
