// From roughly standard normal `raw` values to the parameters of an area model. The constants come from the pre-fit.
// Each function adds its own Jacobian, so the posterior is the same whatever they are: poor ones only slow the sampler.

/**
 * (noise, sigma, nu, skew, tau, rho, the other scales). Noise is the sd of normal errors that would be as informative.
 *
 * Noise and tau come from their pooled size and their ratio: one sale an area fixes only the former.
 *
 * @param map a row each for that size, the ratio, the other scales, rho, nu and skew, where the model has them. Columns
 *   1 to 3 are for scales_jacobian(), or the centre, spread and bend of logit rho, log(nu - 1) and skew. Column 4 is the
 *   slope of their logs on the log of the pooled ratio, 5 the ratio at which tau is lost in the noise, and 6 the slope
 *   of log noise on that row's raw value
 * @param shapes how many of nu and skew the errors have
 * @param bounds of rho, or empty
 */
tuple(real, real, real, real, real, real, vector) hyperparameters_jacobian(
    vector raw, data matrix map, data int shapes, data int has_tau, data array[] real bounds) {
  int count = rows(raw) - shapes - (size(bounds) > 0);
  vector[count] scale = scales_jacobian(head(raw, count), {map[:count, 1], map[:count, 2], map[:count, 3]});
  real ratio = has_tau ? scale[2] : 0;
  real pooled = log(hypot(ratio, map[1, 5]));
  real noise = scale[1] * exp(map[1, 4] * pooled + dot_product(map[:, 6], raw));
  real sigma = noise;
  real nu = positive_infinity();
  real rho = 0;
  real skew = shapes > 1 ? map[rows(raw), 1] + map[rows(raw), 2] * raw[rows(raw)] : 0;
  if (shapes > 0) {
    int k = rows(raw) + 1 - shapes;
    nu = 1 + exp(map[k, 1] + map[k, 2] * raw[k]);
    sigma = noise * sqrt((nu + 1) / (nu + 3));
    jacobian += log(nu - 1);
  }
  if (size(bounds) > 0) {
    int k = count + 1;
    real bend = hypot(raw[k], 2);
    real t = map[k, 1] + map[k, 2] * (raw[k] + map[k, 3] * (bend - 2)) + map[k, 4] * pooled;
    rho = bounds[1] + (bounds[2] - bounds[1]) * inv_logit(t);
    jacobian += log1p(map[k, 3] * raw[k] / bend) + log_inv_logit(t) + log1m_inv_logit(t);
  }
  jacobian += log(sigma / scale[1]) + (has_tau ? log(noise) : 0);
  vector[count - 1 - has_tau] others = tail(scale, count - 1 - has_tau);
  return (noise, sigma, nu, skew, noise * ratio, rho, others);
}

/** What the Gaussian unknowns' precision is linear in. */
vector precision_weights(real noise, vector area_weights, vector scales) {
  return append_row(append_row([1, inv_square(noise)]', area_weights), inv_square(scales));
}

/**
 * All the Gaussian unknowns, as their `centre` plus G * step. In the basis G their precision is nearly diagonal, so each
 * step is moved and scaled by its own conditional. A block then shrinks with its scale.
 *
 * @param conditional by weight: each step's precision, and that times its mean
 * @param modes orthonormal directions in which steps are still much too wide or too narrow
 * @param stretch by weight: the two sides of the ratio that is the square of each one's stretch
 * @param rotation of the steps that come after the first `unrotated`
 * @param dense the first columns of G. The others are `diagonal_part` plus `sparse`, which is in CSR form
 */
vector gaussians_jacobian(vector raw, vector weights, data vector centre, data array[] matrix conditional,
                          data matrix modes, data array[] matrix stretch, data matrix rotation, data int unrotated,
                          data matrix dense, data vector diagonal_part,
                          data tuple(vector, array[] int, array[] int) sparse) {
  int D = rows(raw);
  int W = cols(conditional[1]);
  int P = cols(dense);
  // stanc --O1 keeps a vector's values and derivatives in two arrays, which is several times faster, only if it derives
  // from rep_vector() of a parameter.
  real zero = 0 * weights[1];
  vector[W] zeros = rep_vector(zero, W);
  vector[W] w = zeros + weights;
  vector[D] precision = conditional[1] * w;
  vector[D] z = raw;
  if (cols(modes) > 0) {
    vector[cols(modes)] factor = sqrt((stretch[1] * w) ./ (stretch[2] * w));
    row_vector[cols(modes)] along = raw' * modes;
    z = raw + modes * (factor .* along' - along');
    jacobian += sum(log(factor));
  }
  vector[D] step = (conditional[2] * w + sqrt(precision) .* z) ./ precision;
  jacobian += -0.5 * sum(log(precision));
  if (rows(rotation) > 0) {
    int last = unrotated + rows(rotation);
    step[unrotated + 1:last] = rotation * step[unrotated + 1:last];
  }
  vector[D] x = centre + diagonal_part .* step + dense * step[1:P];
  if (rows(sparse.1) > 0) {
    x += csr_matrix_times_vector(D, D, sparse.1, sparse.2, sparse.3, step);
  }
  return x;
}
