  // The curves' priors
  array[2] real lambda_prior;                // shape, rate
  array[2] real rate_a_prior;                // mean, sd
  array[2] real rate_b_prior;                // mean, sd

  // Their pre-fit: constants of the changes of variables in functions/discounts.stan
  int<lower=2> Q;                            // exposures at which it follows each curve; the last is 1
  matrix[Q - 1, B] log_knots;
  tuple(vector[2 * B + 3], matrix[2 * B + 3, 2 * B + 3]) shape_map;
  tuple(matrix[Q * B, Q * B], vector[Q * B]) curve_likelihood;
  vector[Q * B] mean_impact;
