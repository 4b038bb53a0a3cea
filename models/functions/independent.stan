// Independent area effects u ~ normal(0, tau), integrated out and drawn afterwards. The first J rows are the
// areas' means, and any others are spread evenly around the mean of their area.

/** Log density of y ~ normal(mean + u[area], sigma). Constants are left out. */
real pooled_sales_lpdf(data vector y, vector mean, real sigma, real tau, data vector count, data vector n) {
  int J = rows(n);
  vector[rows(y)] squares = square(y - mean);
  vector[J] inflation = ones_vector(J) + rep_vector(square(tau / sigma), J) .* n;
  real explained = dot_product(n, squares[1:J] - squares[1:J] ./ inflation);
  return -sum(count) * log(sigma) - 0.5 * sum(log(inflation))
         - 0.5 * (dot_product(count, squares) - explained) / square(sigma);
}

/** A draw of u from its exact conditional. */
vector pooled_rng(vector residual, real sigma, real tau, data vector n) {
  int J = rows(n);
  vector[J] information = n / square(sigma);
  vector[J] variance = inv(information + inv_square(tau));
  return to_vector(normal_rng(variance .* information .* head(residual, J), sqrt(variance)));
}
