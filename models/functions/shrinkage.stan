// The change of variables for many coefficients of nearly orthogonal columns.

/**
 * Coefficients with independent normal(0, prior_sd) priors, each moved and scaled as if it were
 * the only one: centred where the data decide it, and non-centred where the prior does.
 *
 * @param at the result of features()
 * @param coef the other coefficients
 * @param estimate what the data alone say of each, by feature and other coefficient
 * @param information the precision of that, in units of the pooled variance in `at`
 * @param blend gives them their correlation, as where few areas have a sale
 */
vector shrunk_jacobian(vector raw, vector prior_sd, vector at, vector coef, data matrix estimate,
                       data vector information, data matrix blend) {
  vector[rows(raw)] precision = information * exp(-2 * at[3]);
  vector[rows(raw)] variance = inv(precision + inv_square(prior_sd));
  jacobian += 0.5 * sum(log(variance));
  return variance .* precision .* (estimate * append_row(at, coef)) + sqrt(variance) .* (blend * raw);
}
