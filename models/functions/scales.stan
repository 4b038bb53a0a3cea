// What all the programs share: the map of their scales, and the prior of penalised coefficients.

/**
 * Scales as linear_width * |sinh(x)|: logarithmic where the data tell a scale from zero, and linear
 * below, where a log would leave a long flat tail. The density is even in x.
 *
 * @param map centre of x, spread of x and linear_width, one entry a scale
 */
vector scales_jacobian(vector raw, data array[] vector map) {
  vector[rows(raw)] x = map[1] + map[2] .* raw;
  jacobian += sum(log(cosh(x)));
  return map[3] .* abs(sinh(x));
}

/** Prior precisions of the sale coefficients: a constant, plus each smooth's penalty. */
vector prior_precision(data vector base, data matrix penalty, vector smooth_sd) {
  if (cols(penalty) == 0) {
    return base;
  }
  return base + penalty * inv_square(smooth_sd);
}
