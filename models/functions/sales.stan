// The sales, their coefficients, and the outer levels of their areas.

/**
 * Log density of y ~ student_t(nu, mean, sigma), which is normal where nu is infinite. Constants are left out.
 *
 * @param count how many sales each row stands for
 */
real sales_lpdf(data vector y, vector mean, real sigma, real nu, data vector count) {
  vector[rows(y)] squares = square(y - mean);
  if (is_inf(nu)) {
    return -sum(count) * log(sigma) - 0.5 * dot_product(count, squares) / square(sigma);
  }
  real scaling = inv(nu * square(sigma));
  return sum(count) * (lgamma((nu + 1) / 2) - lgamma(nu / 2) + 0.5 * log(scaling))
         - (nu + 1) / 2 * dot_product(count, log(ones_vector(rows(y)) + rep_vector(scaling, rows(y)) .* squares));
}

/** Log density of the sale coefficients: normal, with those precisions. */
real penalised_lpdf(vector beta, data vector mean, data vector base, data matrix penalty, vector smooth_sd) {
  if (cols(penalty) == 0) {
    return -0.5 * dot_product(base, square(beta - mean));
  }
  vector[rows(beta)] precision = prior_precision(base, penalty, smooth_sd);
  return 0.5 * (sum(log(precision)) - dot_product(precision, square(beta - mean)));
}

/** For each of J areas, the intercept plus the effects of the units that enclose it. */
vector nested(real intercept, vector u_outer, data array[,] int enclosing, data int J) {
  vector[J] total = rep_vector(intercept, J);
  for (units in enclosing) {
    total += u_outer[units];
  }
  return total;
}
