// The sales, their coefficients, and the outer levels of their areas.

/** A sparse matrix of N rows, less its column means, times a vector. */
vector centred_product(data int N, data vector values, data array[] int columns, data array[] int starts,
                       data vector centre, vector coef) {
  return csr_matrix_times_vector(N, rows(coef), values, columns, starts, coef) - dot_product(centre, coef);
}

/**
 * Log density of y = mean + sigma * exp(log_spread) * error, without its constants.
 *
 * The error is sinh(asinh(t) + skew) - sinh(skew), whose median is 0. t is Student's, or normal where nu is infinite.
 *
 * @param log_spread centred, or empty
 * @param count how many sales each row stands for
 */
real sales_lpdf(data vector y, vector mean, real sigma, vector log_spread, real nu, real skew, data vector count) {
  int N = rows(y);
  vector[N] e = y - mean;
  real total = -sum(count) * log(sigma);
  if (rows(log_spread) > 0) {
    e = e .* exp(-log_spread);
  }
  if (is_inf(nu)) {
    return total - 0.5 * dot_product(count, square(e)) / square(sigma);
  }
  real scaling = inv(nu * square(sigma));
  if (skew != 0) {  // e becomes sigma * t
    vector[N] shifted = e + rep_vector(sigma * sinh(skew), N);
    vector[N] root = sqrt(square(shifted) + rep_vector(square(sigma), N));
    vector[N] coshes = rep_vector(cosh(skew), N);
    vector[N] sinhs = rep_vector(sinh(skew), N);
    e = coshes .* shifted - sinhs .* root;
    total += dot_product(count, log(coshes - sinhs .* shifted ./ root));
  }
  return total + sum(count) * (lgamma((nu + 1) / 2) - lgamma(nu / 2) - 0.5 * log(nu))
         - (nu + 1) / 2 * dot_product(count, log(ones_vector(N) + rep_vector(scaling, N) .* square(e)));
}

/** The same for one sale with Student-t errors, with its constants. */
real skew_t_lpdf(real y, real nu, real skew, real mean, real sigma) {
  real shifted = (y - mean) / sigma + sinh(skew);
  real t = shifted * cosh(skew) - hypot(shifted, 1) * sinh(skew);
  return student_t_lpdf(t | nu, 0, 1) + log(hypot(t, 1) / hypot(shifted, 1) / sigma);
}

real skew_t_rng(real nu, real skew, real mean, real sigma) {
  return mean + sigma * (sinh(asinh(student_t_rng(nu, 0, 1)) + skew) - sinh(skew));
}

/** Log density of the sale coefficients: normal, with those precisions. */
real penalised_lpdf(vector beta, data vector mean, data vector base, data matrix penalty, vector smooth_sd) {
  if (size(penalty) == 0) {
    return -0.5 * dot_product(base, square(beta - mean));
  }
  vector[rows(beta)] precision = prior_precision(base, penalty, smooth_sd);
  return 0.5 * (sum(log(precision)) - dot_product(precision, square(beta - mean)));
}

/** Log density of effects ~ normal(0, sd), where each sd in turn has a run of them. */
real pooled_lpdf(vector effects, vector sd, data array[] int counts) {
  real total = 0;
  int first = 1;
  for (k in 1:size(counts)) {
    if (counts[k] > 0) {
      total -= counts[k] * log(sd[k]) + 0.5 * dot_self(effects[first:first + counts[k] - 1]) / square(sd[k]);
      first += counts[k];
    }
  }
  return total;
}

/** For each of J areas, the intercept plus the effects of the units that enclose it. */
vector nested(real intercept, vector u_outer, data array[,] int enclosing, data int J) {
  vector[J] total = rep_vector(intercept, J);
  for (units in enclosing) {
    total += u_outer[units];
  }
  return total;
}
