// The sales, their coefficients, and the outer levels of their areas.

/** A sparse matrix of N rows, less its column means, times a vector. */
vector centred_product(data int N, data vector values, data array[] int columns, data array[] int starts,
                       data vector centre, vector coef) {
  return csr_matrix_times_vector(N, rows(coef), values, columns, starts, coef) - dot_product(centre, coef);
}

/**
 * Log density of y ~ student_t(nu, mean, sigma * exp(log_spread)), which is normal where nu is infinite. Constants are
 * left out.
 *
 * @param log_spread centred, or empty
 * @param count how many sales each row stands for
 */
real sales_lpdf(data vector y, vector mean, real sigma, vector log_spread, real nu, data vector count) {
  vector[rows(y)] squares = square(y - mean);
  if (rows(log_spread) > 0) {
    squares = squares .* exp(-2 * log_spread);
  }
  if (is_inf(nu)) {
    return -sum(count) * log(sigma) - 0.5 * dot_product(count, squares) / square(sigma);
  }
  real scaling = inv(nu * square(sigma));
  return sum(count) * (lgamma((nu + 1) / 2) - lgamma(nu / 2) + 0.5 * log(scaling))
         - (nu + 1) / 2 * dot_product(count, log(ones_vector(rows(y)) + rep_vector(scaling, rows(y)) .* squares));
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
