// The change of variables for a few spatial effects, where they cannot be integrated out; see whitening.stan.

/**
 * The effects from their exact Gaussian conditional, by dense matrices. It serves a few weakly determined
 * areas, where tau reaches zero and any error in the conditional mean would make a funnel.
 *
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
