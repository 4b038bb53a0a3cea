// The change of variables for spatially dependent area effects; see whitening.stan.

/**
 * The effects' exact Gaussian conditional, from dense matrices. It serves a few weakly determined
 * areas, where tau reaches zero and any error in the conditional mean would make a funnel.
 *
 * @param weight 1 / sigma^2, 1 / tau^2, rho / tau^2 and rho^2 / tau^2
 * @param pieces by weight, and then a constant: [precision, pull by coefficient, pull] of the
 *   intercept and the effects, flattened
 */
vector exact_effects_jacobian(vector raw, vector coef, vector weight, data matrix pieces) {
  int D = rows(raw) + 1;
  matrix[D, D + rows(coef) + 1] system = to_matrix(pieces * append_row(weight, 1), D, D + rows(coef) + 1);
  matrix[D, D] root = cholesky_decompose(symmetrize_from_lower_tri(system[:, :D]));
  matrix[D, D] inverse_root = mdivide_left_tri_low(root, identity_matrix(D));
  vector[D] centre = inverse_root' * (inverse_root * (system[:, D + 1:] * append_row(coef, 1)));
  jacobian += -sum(log(tail(diagonal(root), D - 1)));
  return centre[2:] + inverse_root[2:, 2:]' * raw;
}

/**
 * Area effects, each scaled by its standard deviation given all the others. That is the noise of
 * the mean price where sales are many and tau where there are none, so one form serves both.
 *
 * @param at the result of features()
 * @param map 1: mean by feature and coefficient; 2: each area's count of sales, and the diagonal
 *   of its prior precision as a quadratic in rho; 3: the pieces for exact_effects_jacobian(), which
 *   takes over if there are any
 * @param blend a sparse matrix that gives neighbours with few sales their correlation
 */
vector effects_jacobian(vector raw, vector at, vector coef, real sigma, real tau, real rho,
                        data tuple(matrix, matrix, matrix) map,
                        data tuple(vector, array[] int, array[] int) blend) {
  int J = rows(raw);
  vector[4] weight = append_row(inv_square(sigma), [1, rho, square(rho)]' * inv_square(tau));
  if (rows(map.3) > 0) {
    return exact_effects_jacobian(raw, coef, weight, map.3);
  }
  vector[J] precision = map.2 * packed(weight, tau);
  jacobian += -0.5 * sum(log(precision));
  vector[4 + rows(coef)] terms = append_row(at, coef);
  vector[J] centre = map.1 * packed(terms, tau);
  if (rows(blend.1) == J) {
    return centre + raw ./ sqrt(precision);
  }
  return centre + csr_matrix_times_vector(J, J, blend.1, blend.2, blend.3, raw) ./ sqrt(precision);
}
