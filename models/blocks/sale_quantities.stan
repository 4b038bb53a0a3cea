  // If you change the likelihood, change these two alike.
  vector[keep_log_lik ? N : 0] log_lik;
  vector[keep_y_rep ? N : 0] y_rep;
  if (keep_log_lik || keep_y_rep) {
    vector[N] mu = X * beta + alpha[area];
    #include blocks/each_sale.stan
  }
