// Flood effects on the price per unit of floor area: a discount, a premium or nothing.
//
//   y     ~ normal((X * beta + alpha[area]) * exp(-sum_k gamma[k] * F(exposure[k])), sigma)
//   F(x)  = 1 - (1 - x^shape_a[k])^shape_b[k]
//   alpha ~ normal(the enclosing area's alpha, tau[level]); the intercept encloses the outermost
//   gamma ~ normal(0, lambda)
//
// alpha is integrated out while sampling, and drawn afterwards.
functions {
  #include functions/scales.stan
  #include functions/coefficients.stan
  #include functions/discounts.stan
  #include functions/nested.stan
}
data {
  // Sales, in chunks that are padded with rows of zeros. X is centred.
  int<lower=1> fitted;                       // sales
  int<lower=1> J;                            // innermost areas
  int<lower=0> K;                            // sale terms
  array[4] int<lower=1> chunking;            // chunks, rows in each, groups, directions in each
  vector[chunking[1] * chunking[2]] y_chunked;
  array[chunking[1]] matrix[chunking[2], chunking[4]] coordinates;  // [X 1]: see sale_values()
  matrix[chunking[3] * chunking[4], K + 1] directions;
  array[chunking[1]] int<lower=1> group;
  array[fitted] int<lower=1> sales_by_area;  // rows, listed area by area
  array[J + 1] int<lower=1> first_sale;      // where each area begins in that list

  // Exposure: see total_impact()
  int<lower=1> B;                            // bands of exposure
  array[B + 1] int<lower=1> share_start;
  vector<upper=0>[share_start[B + 1] - 1] log_share;
  int<lower=0> exposed;
  tuple(vector[exposed], array[exposed] int, array[chunking[1] * chunking[2] + 1] int) shares_of;

  // Areas at every level, outermost first; the last J are the innermost.
  int<lower=1> L;                            // levels
  int<lower=J> U;
  array[U] int<lower=1, upper=L> level;
  array[U] int<lower=0, upper=U> parent;     // 0 at the outermost level
  array[L + 1] int<lower=1> level_start;
  array[U - J + 1] int<lower=1> first_child;

  // The rows for which log_lik and y_rep are wanted
  int<lower=0> N;
  vector[N] y;
  matrix[N, K] X;
  array[N] int<lower=1, upper=J> area;
  matrix<lower=0, upper=1>[N, B] exposure;
  int<lower=0, upper=1> keep_log_lik;
  int<lower=0, upper=1> keep_y_rep;

  // Priors
  array[2] real intercept_prior;             // mean, sd
  vector[K] beta_mean;
  vector<lower=0>[K] beta_precision;         // zero where a smooth's penalty stands in
  int<lower=0> S;                            // smooth scales
  matrix<lower=0>[K, S] penalty;
  array[2] vector[S] smooth_sd_prior;        // degrees of freedom, scale
  array[2] real sigma_prior;                 // degrees of freedom, scale
  array[2] vector[L] tau_prior;              // degrees of freedom, scale
  array[2] real lambda_prior;                // shape, rate
  array[2] real rate_a_prior;                // mean, sd
  array[2] real rate_b_prior;                // mean, sd

  // Pre-fit: constants of the changes of variables in functions/
  int<lower=2> Q;                            // exposures at which it follows each curve; the last is 1
  matrix[Q - 1, B] log_knots;
  tuple(vector[2 * B + 3], matrix[2 * B + 3, 2 * B + 3]) shape_map;
  tuple(matrix[Q * B, Q * B], vector[Q * B]) curve_likelihood;
  vector[Q * B] mean_impact;
  array[3] vector[1 + L + S] scale_map;
  tuple(matrix[K + 1, 2 + L + Q * B], matrix[K + 1, 2 + L + Q * B], matrix[K + 1, K + 1],
        matrix[S > 0 ? K + 1 : 0, S > 0 ? K + 1 : 0], vector[S > 0 ? K : 0]) coef_map;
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
    vector[2 * B + 3] logs = shape_map.1 + shape_map.2 * shape_raw;
    jacobian += sum(logs);
    shape_a = exp(head(logs, B));
    shape_b = exp(segment(logs, B + 1, B));
    rate_a = exp(logs[2 * B + 1]);
    rate_b = exp(logs[2 * B + 2]);
    lambda = exp(logs[2 * B + 3]);
    matrix[Q * B, B] curves = curves_at(log_knots, shape_a, shape_b);
    // The last arguments are a normal stand-in for the prior of gamma, which only steers the sampler.
    gamma = heights_jacobian(gamma_raw, curves, curve_likelihood, inv_square(lambda), 0, 0);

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
  vector[K + 1] coef = append_row(beta, intercept);
  vector[rows(y_chunked)] impact = total_impact(gamma, shape_a, shape_b, log_share, share_start, shares_of);
  vector[rows(y_chunked)] discount = exp(-impact);
  vector[rows(y_chunked)] residual
    = y_chunked - discount .* sale_values(packed(coef, sigma), coordinates, directions, group);
  vector[U] spread = packed(tau, sigma)[level];
  vector[2 * U] pull = pass_up(
    group_sums(discount .* residual, rows(y_chunked), sales_by_area, first_sale) / square(sigma),
    group_sums(square(discount), rows(y_chunked), sales_by_area, first_sale) / square(sigma),
    tau, level_start, first_child);
  target += -fitted * log(sigma) - 0.5 * dot_self(residual) / square(sigma) + nested_gain(pull, spread);

  gamma ~ normal(0, lambda);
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
    vector[K + 1] coef = append_row(beta, intercept);
    vector[rows(y_chunked)] impact = total_impact(gamma, shape_a, shape_b, log_share, share_start, shares_of);
    vector[rows(y_chunked)] discount = exp(-impact);
    vector[rows(y_chunked)] residual
      = y_chunked - discount .* sale_values(packed(coef, sigma), coordinates, directions, group);
    vector[U] spread = packed(tau, sigma)[level];
    vector[2 * U] pull = pass_up(
      group_sums(discount .* residual, rows(y_chunked), sales_by_area, first_sale) / square(sigma),
      group_sums(square(discount), rows(y_chunked), sales_by_area, first_sale) / square(sigma),
      tau, level_start, first_child);
    vector[U] effect = intercept + nested_rng(pull, spread, parent);
    alpha = tail(effect, J);
    alpha_outer = head(effect, U - J);
    log_effects = 0;
    for (u in 1:U) {
      log_effects += normal_lpdf(effect[u] | parent[u] > 0 ? effect[parent[u]] : intercept, spread[u]);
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
