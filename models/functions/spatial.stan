// Spatially dependent area effects.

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

/** Log density of alpha = outside + (I - rho * W)^-1 * (inside + u), u ~ normal(0, tau), less log|I - rho * W|. */
real sar_lpdf(vector alpha, vector outside, vector inside, real tau, real rho,
              data tuple(vector, array[] int, array[] int) W) {
  int J = rows(alpha);
  vector[J] v = alpha - outside;
  vector[J] u = v - rep_vector(rho, J) .* csr_matrix_times_vector(J, J, W.1, W.2, W.3, v) - inside;
  return -J * log(sqrt(2 * pi()) * tau) - 0.5 * dot_self(u) / square(tau);
}

/**
 * Log density of alpha with precision Q / tau^2, less log|Q| / 2. Q = rho * (D - C) + (1 - rho) * I, where D holds the
 * row sums of C, and 1 for an island.
 */
real leroux_lpdf(vector alpha, vector mean, real tau, real rho, data tuple(vector, array[] int, array[] int) C) {
  int J = rows(alpha);
  vector[J] v = alpha - mean;
  real linked = dot_product(fmax(to_vector(C.3[2:]) - to_vector(C.3[:J]), 1) - 1, square(v))
                - dot_product(v, csr_matrix_times_vector(J, J, C.1, C.2, C.3, v));
  return -J * log(sqrt(2 * pi()) * tau) - 0.5 * (dot_self(v) + rho * linked) / square(tau);
}
