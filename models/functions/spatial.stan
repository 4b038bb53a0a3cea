// Spatially dependent area effects. Their level is integrated out, and restored afterwards: its
// spread grows as 1 / (1 - rho), which no fixed scaling could follow.

/**
 * The log-determinant in the density of the effects, from its Chebyshev series.
 *
 * The series is in asinh(t / 3), where t is the logit of rho within its bounds, and covers
 * |t| <= 20. Beyond that the curve is straight in t.
 */
real log_det(real rho, data array[] real bounds, data vector series) {
  real t = log((rho - bounds[1]) / (bounds[2] - rho));
  real edge = asinh(20.0 / 3);
  real twice = 2 * asinh(fmin(fmax(t, -20), 20) / 3) / edge;
  // Clenshaw's recurrence
  real sum_from = 0;
  real sum_after = 0;
  for (k in 0:rows(series) - 2) {
    real next = fma(twice, sum_from, series[rows(series) - k] - sum_after);
    sum_after = sum_from;
    sum_from = next;
  }
  real within_reach = series[1] + twice / 2 * sum_from - sum_after;
  if (abs(t) < 20) {
    return within_reach;
  }
  vector[rows(series)] degree = linspaced_vector(rows(series), 0, rows(series) - 1);
  real slope = dot_product(series .* cos(degree * (t > 0 ? 0 : pi())), square(degree)) / (edge * hypot(20, 3));
  return within_reach + slope * (abs(t) - 20);
}

/**
 * For u = (I - rho * W) * v - inside: the sums u'u, u'a and a'a, where a = (I - rho * W) * 1.
 *
 * @param row_sums W * 1
 */
vector sar_sums(vector v, vector inside, real rho, data tuple(vector, array[] int, array[] int) W,
                data vector row_sums) {
  int J = rows(v);
  vector[J] u = v - rep_vector(rho, J) .* csr_matrix_times_vector(J, J, W.1, W.2, W.3, v) - inside;
  return [dot_self(u), sum(u) - rho * dot_product(row_sums, u),
          J - 2 * rho * sum(row_sums) + square(rho) * dot_self(row_sums)]';
}

/**
 * For Q = rho * (D - C) + (1 - rho) * I: the sums v'Qv, v'Q1 and 1'Q1.
 *
 * @param degree C * 1; D is this, but 1 for an island
 */
vector car_sums(vector v, real rho, data tuple(vector, array[] int, array[] int) C, data vector degree) {
  int J = rows(v);
  vector[J] linked = fmin(degree, 1);
  vector[J] Qv = v + rho * ((degree - linked) .* v - csr_matrix_times_vector(J, J, C.1, C.2, C.3, v));
  return [dot_product(v, Qv), sum(Qv), J - rho * sum(linked)]';
}

/** The row sums of a sparse matrix. */
vector sum_rows(data tuple(vector, array[] int, array[] int) W) {
  int J = size(W.3) - 1;
  return csr_matrix_times_vector(J, J, W.1, W.2, W.3, ones_vector(J));
}

/**
 * Log density of J effects, less the log-determinant, with their level integrated out.
 *
 * @param sums from sar_sums() or car_sums(), for the effects less the prior mean of the level
 * @param level_sd the prior standard deviation of the level
 */
real field_lpdf(vector sums, real tau, data real level_sd, data int J) {
  real information = sums[3] + square(tau / level_sd);
  return -(J - 1) * log(tau) - 0.5 * log(information)
         - 0.5 * (sums[1] - square(sums[2]) / information) / square(tau);
}

/** The level from its exact conditional, given the same sums and a standard normal `raw`. */
real level(real raw, vector sums, real tau, data array[] real prior) {
  real information = sums[3] + square(tau / prior[2]);
  return prior[1] + sums[2] / information + raw * tau / sqrt(information);
}
