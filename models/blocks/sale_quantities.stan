  // If you change the likelihood, change these two alike.
  vector[keep_log_lik ? N : 0] log_lik;
  vector[keep_y_rep ? N : 0] y_rep;
  if (keep_log_lik || keep_y_rep) {
    vector[N] mu = X * beta + alpha[area];
    for (i in 1:rows(log_lik)) {
      log_lik[i] = t_errors ? student_t_lpdf(y[i] | nu, mu[i], sigma) : normal_lpdf(y[i] | mu[i], sigma);
    }
    for (i in 1:rows(y_rep)) {
      y_rep[i] = t_errors ? student_t_rng(nu, mu[i], sigma) : normal_rng(mu[i], sigma);
    }
  }
