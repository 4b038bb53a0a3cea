  // Sales
  int<lower=1> N;                            // rows
  int<lower=1> J;                            // areas
  int<lower=0> K;                            // sale terms
  vector[N] y;
  matrix[N, K] X;
  row_vector[K] X_centre;                    // its column means
  array[N] int<lower=1, upper=J> area;
  vector<lower=0>[N] count;                  // sales that each row stands for
  int<lower=0, upper=1> t_errors;            // else the errors are normal
  int<lower=0, upper=t_errors> skewed;
  int<lower=0, upper=1> keep_log_lik;
  int<lower=0, upper=1> keep_y_rep;

  // Terms with many columns, such as re() and field(): A in CSR form, and its column means
  int<lower=0> R;                            // their effects, and those of the noise formula
  int<lower=0> A_links;
  vector[A_links] A_values;
  array[A_links] int A_columns;
  array[A_links > 0 ? N + 1 : 0] int A_starts;
  vector[R] A_centre;

  // The noise formula: its centred columns, and any that are sparse
  int<lower=0, upper=N> noise_rows;          // 0 if there is none
  int<lower=0> G;
  matrix[noise_rows, G] noise_X;
  int<lower=0> noise_links;
  vector[noise_links] noise_values;
  array[noise_links] int noise_columns;
  array[noise_links > 0 ? N + 1 : 0] int noise_starts;
  vector[R] noise_centre;

  // Areas. Z is centred.
  int<lower=0> M;                            // area terms
  matrix[J, M] Z;
  int<lower=0> O;                            // outer levels
  int<lower=0> U;                            // their units
  array[U] int<lower=1, upper=O> level;
  array[O, J] int<lower=1, upper=U> enclosing;

  // Priors of every area model
  array[2] real intercept_prior;             // mean and sd, at X_centre
  vector[K] beta_mean;
  vector<lower=0>[K] beta_precision;         // zero where a smooth's penalty stands in
  int<lower=0> S;                            // smooth scales
  matrix<lower=0>[K, S] penalty;
  array[S] int<lower=0> effect_counts;       // of term_effects under each, in that order
  vector[G] noise_mean;
  vector<lower=0>[G] noise_precision;
  matrix<lower=0>[G, S] noise_penalty;
  array[2] vector[M] gamma_prior;            // mean, sd
  array[2] real sigma_prior;                 // degrees of freedom, scale
  array[2] vector[O] tau_outer_prior;
  array[2] vector[S] smooth_sd_prior;
  array[2] real nu_prior;                    // shape, rate
  array[2] real skew_prior;                  // mean, sd
