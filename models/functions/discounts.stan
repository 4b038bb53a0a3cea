// The flood discount: its curves, and the changes of variables for their parameters.

/** The Kumaraswamy CDF 1 - (1 - x^a)^b, for x strictly between 0 and 1. */
vector kumaraswamy(data vector log_x, real a, real b) {
  int n = rows(log_x);
  // ones_vector() keeps stanc from rewriting this with log1m_exp(), which is not vectorised.
  return 1 - exp(rep_vector(b, n) .* log(ones_vector(n) - exp(rep_vector(a, n) .* log_x)));
}

/**
 * For each sale, the sum over bands of gamma * F(exposure).
 *
 * F(0) = 0 and F(1) = 1 are constants, whose naive gradients are not finite. Every other exposure is
 * evaluated once, however many sales share it.
 *
 * @param log_share each band's distinct exposures; band k has those from share_start[k]
 * @param shares_of a sparse matrix that picks each sale's, from those and then a 1 for each band
 */
vector total_impact(vector gamma, vector a, vector b, data vector log_share, data array[] int share_start,
                    data tuple(vector, array[] int, array[] int) shares_of) {
  int D = rows(log_share);
  vector[D + rows(gamma)] impact = rep_vector(0 * sum(gamma), D + rows(gamma));
  for (k in 1:rows(gamma)) {
    int count = share_start[k + 1] - share_start[k];
    real height = gamma[k];
    if (count > 0) {
      impact[share_start[k]:share_start[k + 1] - 1] = rep_vector(height, count)
        .* kumaraswamy(segment(log_share, share_start[k], count), a[k], b[k]);
    }
    impact[D + k:D + k] = rep_vector(height, 1);
  }
  return csr_matrix_times_vector(size(shares_of.3) - 1, rows(impact), shares_of.1, shares_of.2, shares_of.3, impact);
}

/**
 * X * coef. Rows that share a value of a discrete covariate, such as the year, span few directions:
 * they are held as coordinates in those, in chunks of equal size.
 *
 * @param directions each group's directions, stacked
 */
vector sale_values(vector coef, data array[] matrix coordinates, data matrix directions, data array[] int group) {
  int C = rows(coordinates[1]);
  int R = cols(coordinates[1]);
  vector[rows(directions)] along = directions * coef;
  vector[C * size(group)] values = rep_vector(0 * sum(coef), C * size(group));
  for (c in 1:size(group)) {
    values[(c - 1) * C + 1:c * C] = coordinates[c] * along[(group[c] - 1) * R + 1:group[c] * R];
  }
  return values;
}

/** Each band's curve at a few exposures: a column a band, zero in the other bands' rows. */
matrix curves_at(data matrix log_knots, vector a, vector b) {
  int Q = rows(log_knots) + 1;
  matrix[Q * rows(a), rows(a)] curves = rep_matrix(0, Q * rows(a), rows(a));
  for (k in 1:rows(a)) {
    curves[(k - 1) * Q + 1:k * Q, k] = append_row(1 - pow(1 - exp(a[k] * log_knots[:, k]), b[k]), 1);
  }
  return curves;
}

/**
 * gamma, from its approximate conditional given the curves: normal or, if `positive`, truncated normal.
 * This follows the trade of a curve's height against its shape, and of one band against another.
 *
 * @param likelihood the pre-fit's quadratic log likelihood of curves * gamma: its precision and gradient at 0
 * @param prior_precision, prior_score the same for a normal stand-in for the prior
 */
vector heights_jacobian(vector raw, matrix curves, data tuple(matrix, vector) likelihood, real prior_precision,
                        real prior_score, data int positive) {
  int B = rows(raw);
  matrix[B, B] covariance = inverse_spd(add_diag(quad_form_sym(likelihood.1, curves), prior_precision));
  vector[B] centre = covariance * (curves' * likelihood.2 + prior_score);
  matrix[B, B] root = cholesky_decompose(covariance);
  vector[B] z = raw;
  if (positive) {
    for (k in 1:B) {
      real z_centre = (centre[k] + root[k, :k - 1] * z[:k - 1]) / root[k, k];
      real log_mass = std_normal_lcdf(z_centre | );
      z[k] = -std_normal_log_qf(log_mass + std_normal_lcdf(-raw[k] | ));
      jacobian += log_mass + 0.5 * (square(z[k]) - square(raw[k]));
    }
  }
  jacobian += sum(log(diagonal(root)));
  return centre + root * z;
}
