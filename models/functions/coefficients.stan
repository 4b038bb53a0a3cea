// The flood programs' change of variables for their coefficients. Its constants come from their pre-fit.

/**
 * The same vector, in the layout that makes long products with it several times faster (one array
 * of values, one of derivatives). stanc --O1 picks that for a sum only if one part already has it.
 */
vector packed(vector x, real any_parameter) {
  vector[rows(x)] zero = rep_vector(0 * any_parameter, rows(x));
  return zero + x;
}

/** The smooths' part of the sale coefficients' prior precisions; empty if there is no smooth. */
vector penalties(data matrix penalty, vector smooth_sd) {
  if (cols(penalty) == 0) {
    return smooth_sd;
  }
  return penalty * inv_square(smooth_sd);
}

/**
 * All regression coefficients, the sale terms first.
 *
 * @param at the terms in which the pre-fit's means and spreads follow the other parameters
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
