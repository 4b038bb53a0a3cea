    #include blocks/terms.stan
    vector[N] spread = noise_rows > 0 ? sigma * exp(log_spread) : rep_vector(sigma, N);
    for (i in 1:rows(log_lik)) {
      log_lik[i] = t_errors ? skew_t_lpdf(y[i] | nu, skew, mu[i], spread[i]) : normal_lpdf(y[i] | mu[i], spread[i]);
    }
    for (i in 1:rows(y_rep)) {
      y_rep[i] = t_errors ? skew_t_rng(nu, skew, mu[i], spread[i]) : normal_rng(mu[i], spread[i]);
    }