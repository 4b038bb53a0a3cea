// The change of variables for spatially dependent area effects; see whitening.stan.

/** What the effects' conditional precision is linear in. */
vector precision_weights(real sigma, real tau, real rho) {
  return append_row(inv_square(sigma), [1, rho, square(rho)]' * inv_square(tau));
}

/**
 * Give areas with few sales their correlation: stretch a few broad patterns, and blend neighbours.
 *
 * @param modes the patterns, which are orthonormal
 * @param map 1 and 2: the square of each pattern's stretch, as a ratio of two sums over the weights;
 *   3 to 5: the triangular blend, in CSR form
 */
vector correlated_jacobian(vector raw, vector weight, data matrix modes,
                           data tuple(matrix, matrix, vector, array[] int, array[] int) map) {
  int J = rows(raw);
  vector[J] z = raw;
  if (cols(modes) > 0) {
    vector[cols(modes)] stretch = sqrt((map.1 * weight) ./ (map.2 * weight));
    row_vector[cols(modes)] along = raw' * modes;
    jacobian += sum(log(stretch));
    z = raw + modes * (stretch .* along' - along');
  }
  if (rows(map.3) == J) {
    return z;
  }
  return csr_matrix_times_vector(J, J, map.3, map.4, map.5, z);
}

/**
 * Area effects less what their own sales say of them. Each is moved and scaled by its conditional given all
 * the others: its sd is the noise of the mean price where sales are many, and tau where there are none.
 *
 * @param z from correlated_jacobian()
 * @param terms features() and then the coefficients
 * @param pull_map tau^2 times the neighbours' pull on each effect, by term
 * @param precision_map each effect's conditional precision, by weight
 */
vector departures_jacobian(vector z, vector terms, vector weight, data matrix pull_map,
                           data matrix precision_map) {
  vector[rows(z)] precision = precision_map * packed(weight, weight[1]);
  vector[rows(z)] root = sqrt(precision);
  vector[rows(terms)] scaled = terms * weight[2];
  jacobian += -0.5 * sum(log(precision));
  return (pull_map * packed(scaled, weight[1]) ./ root + z) ./ root;
}
