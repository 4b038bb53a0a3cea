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
  int<lower=0, upper=1> keep_log_lik;
  int<lower=0, upper=1> keep_y_rep;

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
  array[2] vector[M] gamma_prior;            // mean, sd
  array[2] real sigma_prior;                 // degrees of freedom, scale
  array[2] vector[O] tau_outer_prior;
  array[2] vector[S] smooth_sd_prior;
  array[2] real nu_prior;                    // shape, rate
