// Flood discounts on the price per unit of floor area. The prior admits only discounts.
//
//   y     ~ normal((X * beta + alpha[area]) * exp(-sum_k gamma[k] * F(exposure[k])), sigma)
//   F(x)  = 1 - (1 - x^shape_a[k])^shape_b[k]
//   alpha ~ normal(the enclosing area's alpha, tau[level]); the intercept encloses the outermost
//   gamma ~ exponential(1 / lambda)
//
// The plain form, one row a sale: copy it, change it and pass it as `stan_file`.
functions {
  vector total_impact(matrix exposure, vector gamma, vector a, vector b) {
    vector[rows(exposure)] impact = zeros_vector(rows(exposure));
    for (k in 1:cols(exposure)) {
      for (i in 1:rows(exposure)) {
        real x = exposure[i, k];
        if (x > 0) {  // F(0) and F(1) are constants, whose naive gradients are not finite
          impact[i] += x < 1 ? gamma[k] * (1 - pow(1 - pow(x, a[k]), b[k])) : gamma[k];
        }
      }
    }
    return impact;
  }
}
data {
  // Sales. X is centred.
  int<lower=1> N;                            // sales
  int<lower=1> J;                            // areas
  int<lower=0> K;                            // sale terms
  vector[N] y;
  matrix[N, K] X;
  array[N] int<lower=1, upper=J> area;
  int<lower=1> B;                            // bands of exposure
  matrix<lower=0, upper=1>[N, B] exposure;

  // Areas at every level, outermost first; the last J are the innermost.
  int<lower=1> L;                            // levels
  int<lower=J> U;
  array[U] int<lower=1, upper=L> level;
  array[U] int<lower=0, upper=U> parent;     // 0 at the outermost level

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

  vector<lower=0>[K] beta_unit;              // a typical size of each coefficient, to sample in
  int<lower=0, upper=1> keep_log_lik;
  int<lower=0, upper=1> keep_y_rep;
}
transformed data {
  real y_centre = mean(y);
  real y_unit = sd(y);
}
parameters {
  real<offset=y_centre, multiplier=y_unit> intercept;
  vector<lower=0>[S] smooth_sd;
  vector<multiplier=(S > 0 ? inv_sqrt(beta_precision + penalty * inv_square(smooth_sd)) : beta_unit)>[K] beta;
  vector<lower=0>[B] gamma;
  vector<lower=0>[B] shape_a;
  vector<lower=0>[B] shape_b;
  real<lower=0> lambda;
  real<lower=0> rate_a;
  real<lower=0> rate_b;
  real<lower=0> sigma;
  vector<lower=0>[L] tau;
  vector[U] effect_raw;
}
transformed parameters {
  vector[J] alpha;
  vector[U - J] alpha_outer;
  {
    vector[U] effect = tau[level] .* effect_raw;
    for (u in 1:U) {
      effect[u] += parent[u] > 0 ? effect[parent[u]] : intercept;
    }
    alpha = tail(effect, J);
    alpha_outer = head(effect, U - J);
  }
}
model {
  vector[N] impact = total_impact(exposure, gamma, shape_a, shape_b);
  y ~ normal((X * beta + alpha[area]) .* exp(-impact), sigma);
  effect_raw ~ std_normal();

  gamma ~ exponential(1 / lambda);
  shape_a ~ gamma(7, rate_a);
  shape_b ~ gamma(7, rate_b);
  lambda ~ gamma(lambda_prior[1], lambda_prior[2]);
  rate_a ~ normal(rate_a_prior[1], rate_a_prior[2]);
  rate_b ~ normal(rate_b_prior[1], rate_b_prior[2]);
  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);

  // These priors are on the scale of the prices paid: at the sales' average discount, g. On the unflooded
  // scale their width alone would favour large discounts wherever the data say little.
  real g = exp(-sum(impact) / N);
  vector[K] precision = S > 0 ? beta_precision + penalty * inv_square(g * smooth_sd) : beta_precision;
  g * intercept ~ normal(intercept_prior[1], intercept_prior[2]);
  g * beta ~ normal(beta_mean, inv_sqrt(precision));
  g * tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  g * smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  target += (1 + K + L + S) * log(g);
}
generated quantities {
  vector[keep_log_lik ? N : 0] log_lik;
  vector[keep_y_rep ? N : 0] y_rep;
  if (keep_log_lik || keep_y_rep) {
    vector[N] expected = (X * beta + alpha[area]) .* exp(-total_impact(exposure, gamma, shape_a, shape_b));
    for (i in 1:rows(log_lik)) {
      log_lik[i] = normal_lpdf(y[i] | expected[i], sigma);
    }
    for (i in 1:rows(y_rep)) {
      y_rep[i] = normal_rng(expected[i], sigma);
    }
  }
  real log_effects = std_normal_lpdf(effect_raw) - sum(log(tau[level]));
}
