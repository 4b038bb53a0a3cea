  // The terms with many columns, and the noise formula: a row's errors have the scale sigma * exp(log_spread).
  vector[noise_rows] log_spread = noise_X * noise_beta;
  if (A_links > 0) {
    mu += centred_product(N, A_values, A_columns, A_starts, A_centre, term_effects);
  }
  if (noise_links > 0) {
    log_spread += centred_product(N, noise_values, noise_columns, noise_starts, noise_centre, term_effects);
  }
