// Independent area effects u ~ normal(0, tau), integrated out and drawn afterwards.

/**
 * Log density of the area means of y - X * beta - (alpha - u), each of variance tau^2 + sigma^2 / n.
 *
 * @param n sales in each area; an area with none adds nothing
 * @param sold how many areas have a sale
 */
real pooled_lpdf(vector residual, real sigma, real tau, data vector n, data real sold) {
  vector[rows(n)] inflation = 1 + rep_vector(square(tau / sigma), rows(n)) .* n;
  return -sold * log(sigma) - 0.5 * sum(log(inflation))
         - 0.5 * dot_product(n, square(residual) ./ inflation) / square(sigma);
}

/** A draw of u from its exact conditional, given the same area means. */
vector pooled_rng(vector residual, real sigma, real tau, data vector n) {
  vector[rows(n)] variance = inv(n / square(sigma) + inv_square(tau));
  return to_vector(normal_rng(variance .* n .* residual / square(sigma), sqrt(variance)));
}
