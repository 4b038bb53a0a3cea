// Flood discounts on the price per unit of floor area. The prior admits only discounts.
//
//   y     ~ normal((X * beta + alpha[area]) * exp(-sum_k gamma[k] * F(exposure[k])), sigma)
//   F(x)  = 1 - (1 - x^shape_a[k])^shape_b[k]
//   alpha ~ normal(the enclosing area's alpha, tau[level]); the intercept encloses the outermost
//   gamma ~ exponential(1 / lambda)
//
// alpha is integrated out while sampling, and drawn afterwards.
functions {
  #include functions/scales.stan
  #include functions/coefficients.stan
  #include functions/discounts.stan
  #include functions/nested.stan
}
data {
  #include blocks/flood_data.stan
}
parameters {
  vector[2 * B + 3] shape_raw;
  vector[B] gamma_raw;
  vector[1 + L + S] scale_raw;
  vector[K + 1] coef_raw;
}
transformed parameters {
  real intercept;
  vector[K] beta;
  vector[B] gamma;
  vector[B] shape_a;
  vector[B] shape_b;
  real lambda;
  real rate_a;
  real rate_b;
  real sigma;
  vector[L] tau;
  vector[S] smooth_sd;
  {
    #include blocks/curves.stan
    // The last arguments are a normal stand-in for the prior of gamma, which only steers the sampler.
    gamma = heights_jacobian(gamma_raw, curves, curve_likelihood, 0.15 / square(lambda), -0.7 / lambda, 1);

    // The data fix values at the average discount. Sample those, and take that discount off.
    vector[Q * B] impacts = curves * gamma;
    real average = dot_product(mean_impact, impacts);
    vector[1 + L + S] scale = scales_jacobian(scale_raw, scale_map);
    vector[2 + L + Q * B] at = append_row(
      append_row([1, log(scale[1])]', log(hypot(scale[2:L + 1], scale_map[3, 2:L + 1]))), impacts);
    vector[K + 1] coef = coefficients_jacobian(coef_raw, at, penalties(penalty, tail(scale, S)), coef_map);
    jacobian += (K + 1 + L + S) * average;
    sigma = scale[1];
    tau = exp(average) * scale[2:L + 1];
    smooth_sd = exp(average) * tail(scale, S);
    beta = exp(average) * head(coef, K);
    intercept = exp(average) * coef[K + 1];
  }
}
model {
  #include blocks/flood_sales.stan
  target += -fitted * log(sigma) - 0.5 * dot_self(residual) / square(sigma) + nested_gain(message, unit_tau);

  gamma ~ exponential(1 / lambda);
  shape_a ~ gamma(7, rate_a);
  shape_b ~ gamma(7, rate_b);
  lambda ~ gamma(lambda_prior[1], lambda_prior[2]);
  rate_a ~ normal(rate_a_prior[1], rate_a_prior[2]);
  rate_b ~ normal(rate_b_prior[1], rate_b_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);

  // These priors are on the scale of the prices paid: at the sales' average discount, g. On the unflooded
  // scale their width alone would favour large discounts wherever the data say little.
  real g = exp(-sum(impact) / fitted);
  vector[K] precision = prior_precision(beta_precision, penalty, g * smooth_sd);
  g * intercept ~ normal(intercept_prior[1], intercept_prior[2]);
  g * beta ~ normal(beta_mean, inv_sqrt(precision));
  g * tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  g * smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  target += (1 + K + L + S) * log(g);
}
generated quantities {
  vector[J] alpha;
  vector[U - J] alpha_outer;
  real log_effects;
  {
    #include blocks/flood_sales.stan
    vector[U] effect = intercept + nested_rng(message, unit_tau, parent);
    alpha = tail(effect, J);
    alpha_outer = head(effect, U - J);
    log_effects = 0;
    for (u in 1:U) {
      log_effects += normal_lpdf(effect[u] | parent[u] > 0 ? effect[parent[u]] : intercept, unit_tau[u]);
    }
  }
  vector[keep_log_lik ? N : 0] log_lik;
  vector[keep_y_rep ? N : 0] y_rep;
  for (i in 1:max(rows(log_lik), rows(y_rep))) {
    real impact = dot_product(gamma, 1 - pow(1 - pow(exposure[i]', shape_a), shape_b));
    real mu = (dot_product(X[i], beta) + alpha[area[i]]) * exp(-impact);
    if (keep_log_lik) {
      log_lik[i] = normal_lpdf(y[i] | mu, sigma);
    }
    if (keep_y_rep) {
      y_rep[i] = normal_rng(mu, sigma);
    }
  }
}
