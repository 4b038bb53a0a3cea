// Changes of variables from roughly standard normal `raw` values to the model's parameters.
// Their constants come from the pre-fit. Each adds its own Jacobian, so the posterior is the
// same whatever the constants are: poor ones only slow the sampler.
//
// stanc --O1 pastes a function's arguments into its body, so callers name any long expression
// that a function uses more than once.

/**
 * The same vector, in the layout that makes long products with it several times faster (one array
 * of values, one of derivatives). stanc --O1 picks that for a sum only if one part already has it.
 */
vector packed(vector x, real any_parameter) {
  vector[rows(x)] zero = rep_vector(0 * any_parameter, rows(x));
  return zero + x;
}

/** `count` elements of x, after the first `skip`, packed. */
vector part(vector x, int skip, int count, real any_parameter) {
  return packed(x[skip + 1:skip + count], any_parameter);
}

/**
 * Scales as knee * |sinh(x)|: logarithmic where the data tell a scale from zero, and linear
 * below, where a log would leave a long flat tail. The density is even in x.
 *
 * @param map centre of x, spread of x and knee, one entry a scale
 */
vector scales_jacobian(vector raw, data array[] vector map) {
  vector[rows(raw)] x = map[1] + map[2] .* raw;
  jacobian += sum(log(cosh(x)));
  return map[3] .* abs(sinh(x));
}

/**
 * sigma, tau and then any other scales, by way of their pooled size and the ratio tau / sigma. With
 * about one sale an area the data fix only the former, and sigma and tau themselves lie on a curved ridge.
 *
 * @param pooling the ratio below which tau is lost in the noise, and how far sigma gives way to tau
 */
vector area_scales_jacobian(vector raw, data array[] vector map, data array[] real pooling) {
  vector[rows(raw)] scale = scales_jacobian(raw, map);
  real sigma = scale[1] * pow(hypot(scale[2], pooling[1]), -pooling[2]);
  jacobian += log(square(sigma) / scale[1]);
  return append_row([sigma, sigma * scale[2]]', tail(scale, rows(raw) - 2));
}

/**
 * rho, between its bounds.
 *
 * @param map centre, spread and skew of its logit, and the slope of that on the log of the pooled ratio
 * @param knee the ratio below which tau is lost in the noise
 */
real rho_jacobian(real raw, real ratio, data real knee, data array[] real map, data array[] real bounds) {
  real bend = hypot(raw, 2);
  real t = map[1] + map[2] * (raw + map[3] * (bend - 2)) + map[4] * log(hypot(ratio, knee));
  jacobian += log1p(map[3] * raw / bend) + log_inv_logit(t) + log1m_inv_logit(t);
  return bounds[1] + (bounds[2] - bounds[1]) * inv_logit(t);
}

/**
 * The terms in which the pre-fit's means and spreads follow the variance parameters.
 *
 * @param knee the ratio tau / sigma below which tau is lost in the noise
 */
vector features(real sigma, real tau, real rho, data real knee) {
  return [1, log(sigma), log(hypot(tau, sigma * knee)), rho]';
}

/**
 * All regression coefficients, the sale terms first.
 *
 * @param at the result of features()
 * @param penalty the smooths' part of the sale coefficients' prior precisions; empty without smooths
 * @param map 1: mean by feature; 2: log spread by feature; 3: square root of the covariance.
 *   With smooth terms, 3 is a rotation, 4 is the posterior precision and 5 the penalties
 *   that it includes; otherwise 4 and 5 are empty.
 */
vector coefficients_jacobian(vector raw, vector at, vector penalty,
                             data tuple(matrix, matrix, matrix, matrix, vector) map) {
  int P = rows(raw);
  vector[P] centre = map.1 * at;
  vector[P] log_spread = map.2 * at;
  vector[P] offsets = map.3 * (raw .* exp(log_spread));
  jacobian += sum(log_spread);
  if (rows(map.5) > 0) {
    vector[P] change = append_row(penalty - map.5, zeros_vector(P - rows(penalty)));
    matrix[P, P] root = cholesky_decompose(add_diag(map.4, change));
    jacobian += -sum(log(diagonal(root)));
    offsets = mdivide_right_tri_low((offsets - mdivide_left_tri_low(root, change .* centre))', root)';
  }
  return centre + offsets;
}

/**
 * Positive values.
 *
 * @param map centre and spread of their logs
 */
vector positive_jacobian(vector raw, data array[] vector map) {
  vector[rows(raw)] x = map[1] + map[2] .* raw;
  jacobian += sum(x);
  return exp(x);
}
