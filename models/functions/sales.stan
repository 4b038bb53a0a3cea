// The sale level, y ~ normal(X * beta + alpha[area], sigma), from sufficient statistics.

/** The smooths' part of the sale coefficients' prior precisions; empty if there is no smooth. */
vector penalties(data matrix penalty, vector smooth_sd) {
  if (cols(penalty) == 0) {
    return smooth_sd;
  }
  return penalty * inv_square(smooth_sd);
}

/** Prior precisions of the sale coefficients: a constant, plus each smooth's penalty. */
vector prior_precision(data vector base, data matrix penalty, vector smooth_sd) {
  if (cols(penalty) == 0) {
    return base;
  }
  return base + penalty * inv_square(smooth_sd);
}

/** Log density of the sale coefficients: normal, with those precisions. */
real penalised_lpdf(vector beta, data vector mean, data vector base, data matrix penalty, vector smooth_sd) {
  if (cols(penalty) == 0) {
    return -0.5 * dot_product(base, square(beta - mean));
  }
  vector[rows(beta)] precision = prior_precision(base, penalty, smooth_sd);
  return 0.5 * (sum(log(precision)) - dot_product(precision, square(beta - mean)));
}

/** Log density of `count` normal errors, from their sum of squares. */
real squares_lpdf(real squares, real sigma, data real count) {
  return -count * log(sigma) - 0.5 * squares / square(sigma);
}

/**
 * Log density of the sales' departures from their area means, which no area effect touches.
 *
 * @param within a factor of the within-area scatter of [X y]
 * @param count sales less areas that have a sale
 */
real within_lpdf(data matrix within, vector beta, real sigma, data real count) {
  int K = rows(beta);
  return squares_lpdf(dot_self(within[:, K + 1] - within[:, :K] * beta) | sigma, count);
}

/**
 * Log density of the area means of the residuals y - X * beta - alpha.
 *
 * @param n sales in each area; an area with none adds nothing
 * @param sold how many areas have a sale
 */
real between_lpdf(vector residual, real sigma, data vector n, data real sold) {
  return squares_lpdf(dot_product(n .* residual, residual) | sigma, sold);
}

/** How many areas have a sale. */
real count_sold(data vector n) {
  return sum(fmin(n, 1));
}
