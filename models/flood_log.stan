// Flood discounts on a log price: the multilevel model, less one nonlinear term.
//
//   y     = X * beta + alpha[area] - sum_k gamma[k] * F(exposure[k]) + e
//   F(x)  = 1 - (1 - x^shape_a[k])^shape_b[k]
//   e     ~ normal(0, sigma) or student_t(nu, 0, sigma), perhaps skewed
//   alpha = intercept + u,   u ~ normal(0, tau)
//   gamma ~ exponential(1 / lambda) if the prior admits only discounts, and otherwise normal(0, lambda)
//
// Outer levels of nested areas add u_outer ~ normal(0, tau_outer) to alpha.
functions {
  #include functions/scales.stan
  #include functions/change_of_variables.stan
  #include functions/sales.stan
  #include functions/discounts.stan
}
data {
  #include blocks/sales_data.stan

  // This model's own
  int<lower=0, upper=1> only_discounts;
  array[2] real tau_prior;                   // degrees of freedom, scale

  // Exposure: see total_impact()
  int<lower=1> B;                            // bands of exposure
  array[B + 1] int<lower=1> share_start;
  vector<upper=0>[share_start[B + 1] - 1] log_share;
  int<lower=0> exposed;
  tuple(vector[exposed], array[exposed] int, array[N + 1] int) shares_of;

  #include blocks/curves_data.stan
  vector[Q * B] mode_impact;

  #include blocks/prefit_data.stan
}
parameters {
  vector[2 * B + 3] shape_raw;
  vector[B] gamma_raw;
  vector[n_hyper] hyper_raw;
  vector[n_unknowns] raw;
}
transformed parameters {
  real intercept;
  vector[K] beta;
  vector[G] noise_beta;
  vector[B] gamma;
  vector[B] shape_a;
  vector[B] shape_b;
  real lambda;
  real rate_a;
  real rate_b;
  vector[R] term_effects;
  vector[U] u_outer;
  vector[J] u;
  real sigma;
  real nu;                                   // infinite for normal errors
  real skew;                                 // 0 unless they are skewed
  real tau;
  vector[O] tau_outer;
  vector[S] smooth_sd;
  {
    #include blocks/curves.stan
    // The last arguments are a normal stand-in for the prior of gamma, which only steers the sampler.
    gamma = heights_jacobian(gamma_raw, curves, curve_likelihood, (only_discounts ? 0.15 : 1) / square(lambda),
                             (only_discounts ? -0.7 : 0) / lambda, only_discounts);
    vector[Q * B] impacts = curves * gamma;

    real noise, no_rho;
    vector[O + S] scales;
    (noise, sigma, nu, skew, tau, no_rho, scales)
      = hyperparameters_jacobian(hyper_raw, hyper_map, t_errors + skewed, 1, zeros_array(0));
    tau_outer = scales[1:O];
    smooth_sd = scales[O + 1:O + S];

    // The Gaussian unknowns follow the impacts as well as the scales.
    vector[3] area_weights = rep_vector(inv_square(tau), 3);
    vector[n_weights] weights = append_row(precision_weights(noise, area_weights, scales),
                                          (impacts - mode_impact) / square(noise));
    vector[n_unknowns] x = gaussians_jacobian(raw, weights, centre, conditional_map, mode_map, stretch_map,
                                            rotation_map, n_unrotated, dense_map, diagonal_map, sparse_map);
    int P = K + G + 1;
    beta = x[1:K];
    noise_beta = x[K + 1:K + G];
    intercept = x[P] + dot_product(mean_impact, impacts);
    term_effects = x[P + 1:P + R];
    u_outer = x[P + R + 1:P + R + U];
    u = x[P + R + U + 1:n_unknowns];
    if (A_links > 0) {  // x has the intercept for uncentred A
      intercept += dot_product(A_centre, term_effects);
    }
  }
}
model {
  vector[J] alpha = nested(intercept, u_outer, enclosing, J) + u;
  vector[N] impact = total_impact(gamma, shape_a, shape_b, log_share, share_start, shares_of);
  vector[N] mu = X * beta + alpha[area] - impact;
  #include blocks/terms.stan
  y ~ sales(mu, sigma, log_spread, nu, skew, count);
  u ~ normal(0, tau);
  u_outer ~ normal(0, tau_outer[level]);

  if (only_discounts) {
    gamma ~ exponential(1 / lambda);
  } else {
    gamma ~ normal(0, lambda);
  }
  shape_a ~ gamma(7, rate_a);
  shape_b ~ gamma(7, rate_b);
  lambda ~ gamma(lambda_prior[1], lambda_prior[2]);
  rate_a ~ normal(rate_a_prior[1], rate_a_prior[2]);
  rate_b ~ normal(rate_b_prior[1], rate_b_prior[2]);

  intercept + X_centre * beta - mean(impact) ~ normal(intercept_prior[1], intercept_prior[2]);
  beta ~ penalised(beta_mean, beta_precision, penalty, smooth_sd);
  noise_beta ~ penalised(noise_mean, noise_precision, noise_penalty, smooth_sd);
  term_effects ~ pooled(smooth_sd, effect_counts);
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
  vector[J] alpha = nested(intercept, u_outer, enclosing, J) + u;
  real log_effects = normal_lpdf(u_outer | 0, tau_outer[level]) + normal_lpdf(u | 0, tau);
  // If you change the likelihood, change these two alike.
  vector[keep_log_lik ? N : 0] log_lik;
  vector[keep_y_rep ? N : 0] y_rep;
  if (keep_log_lik || keep_y_rep) {
    vector[N] mu = X * beta + alpha[area] - total_impact(gamma, shape_a, shape_b, log_share, share_start, shares_of);
    #include blocks/each_sale.stan
  }
}
