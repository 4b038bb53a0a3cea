// hsar, hsdm, hsem or hcar, with the area effects and all coefficients integrated out.
//
//   -2 log p(y | coef) = N log(2 pi s^2) + c' G(tau / sigma, rho) c / sigma^2,   c = [pilot - coef; 1]
//   s = sigma * inflation(tau / sigma, rho)
//
// It stands in for a model's own program where the data say little of tau or rho. The effects then change
// their whole shape across the posterior, and no change of variables can follow them. G and the inflation
// each take a sparse factorisation, so they come as a table. The effects are drawn afterwards, in Python.
functions {
  #include functions/scales.stan
  #include functions/lookup.stan

  /**
   * The Cholesky factor of the quadratic form in c, with the coefficients' normal priors added. Its diagonal
   * gives the evidence, and its last row their conditional mean.
   *
   * @param entries the factor of G's varying part: the logs of its rows' lengths, and then each row over its
   *   length, ending in the log of its diagonal entry. Interpolating this keeps G positive definite.
   * @param gap the priors' means less the pilot
   */
  matrix joint_root(vector entries, data matrix constant, real sigma, data vector gap, vector precision) {
    int P = rows(gap);
    int before = P + 1;
    matrix[P + 1, P + 1] root = rep_matrix(0, P + 1, P + 1);
    for (i in 1:P + 1) {
      real length = exp(entries[i]) / sigma;
      root[i, :i] = length * segment(entries, before + 1, i)';
      root[i, i] = length * exp(entries[before + i]);
      before += i;
    }
    matrix[P + 1, P + 1] form = add_diag(constant / square(sigma) + tcrossprod(root),
                                         append_row(precision, dot_product(precision, square(gap))));
    form[P + 1, :P] += (precision .* gap)';
    return cholesky_decompose(symmetrize_from_lower_tri(form));
  }
}
data {
  // The likelihood
  int<lower=1> N;                            // sales
  int<lower=0> K;                            // sale terms
  int<lower=K + 1> P;                        // sale terms, area terms and last the intercept
  vector[P] pilot;
  array[2] int<lower=1> cells;
  array[2, 4] real axes;                     // log(tau / sigma) and logit rho: see look_up()
  matrix[1, (cells[1] + 5) * (cells[2] + 5)] log_inflation;
  matrix[P + 1 + choose(P + 2, 2), cols(log_inflation)] G_varying;  // see joint_root()
  matrix[P + 1, P + 1] G_constant;
  array[2] real rho_bounds;

  // Priors
  vector[P] coef_mean;
  vector<lower=0>[K] beta_precision;         // zero where a smooth's penalty stands in
  vector<lower=0>[P - K] area_precision;
  int<lower=0> S;                            // smooth scales
  matrix<lower=0>[K, S] penalty;
  array[2] vector[S] smooth_sd_prior;        // degrees of freedom, scale
  array[2] real sigma_prior;                 // degrees of freedom, scale
  array[2] real tau_prior;                   // degrees of freedom, scale
  array[2] real rho_prior;                   // beta shapes

  // Pre-fit: constants of the changes of variables
  array[3] vector[1 + S] scale_map;
  array[2] vector[2] point_map;              // centre and spread
}
transformed data {
  vector[P] prior_gap = coef_mean - pilot;
}
parameters {
  vector[1 + S] scale_raw;
  vector[2] point_raw;
}
transformed parameters {
  vector[1 + S] scale = scales_jacobian(scale_raw, scale_map);  // s, and the smooth scales
  vector[2] point = point_map[1] + point_map[2] .* point_raw;   // log(tau / sigma) and logit rho
  real sigma = scale[1] * exp(-look_up(point, log_inflation, axes, cells)[1]);
  real tau = sigma * exp(point[1]);
  real rho = rho_bounds[1] + (rho_bounds[2] - rho_bounds[1]) * inv_logit(point[2]);
  vector[S] smooth_sd = tail(scale, S);
  jacobian += log(sigma * tau / scale[1]) + log_inv_logit(point[2]) + log1m_inv_logit(point[2]);
}
model {
  vector[P] precision = append_row(prior_precision(beta_precision, penalty, smooth_sd), area_precision);
  vector[rows(G_varying)] found = look_up(point, G_varying, axes, cells);
  vector[P + 1] root = diagonal(joint_root(found, G_constant, sigma, prior_gap, precision));
  target += -N * log(scale[1]) + sum(0.5 * log(precision) - log(head(root, P))) - 0.5 * square(root[P + 1]);

  sigma ~ student_t(sigma_prior[1], 0, sigma_prior[2]);
  tau ~ student_t(tau_prior[1], 0, tau_prior[2]);
  smooth_sd ~ student_t(smooth_sd_prior[1], 0, smooth_sd_prior[2]);
  (rho - rho_bounds[1]) / (rho_bounds[2] - rho_bounds[1]) ~ beta(rho_prior[1], rho_prior[2]);
}
generated quantities {
  vector[P] coef;
  {
    vector[P] precision = append_row(prior_precision(beta_precision, penalty, smooth_sd), area_precision);
    vector[rows(G_varying)] found = look_up(point, G_varying, axes, cells);
    matrix[P + 1, P + 1] root = joint_root(found, G_constant, sigma, prior_gap, precision);
    row_vector[P] noise = to_row_vector(normal_rng(zeros_vector(P), 1));
    coef = pilot + mdivide_right_tri_low(root[P + 1, :P] + noise, root[:P, :P])';
  }
}
