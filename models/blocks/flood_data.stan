  // Sales, in chunks that are padded with rows of zeros. X is centred.
  int<lower=1> fitted;                       // sales
  int<lower=1> J;                            // innermost areas
  int<lower=0> K;                            // sale terms
  int<lower=1> n_chunks, chunk_rows;
  int<lower=1> n_groups, n_directions;       // groups of chunks, and the directions that each spans
  vector[n_chunks * chunk_rows] y_chunked;
  array[n_chunks] matrix[chunk_rows, n_directions] coordinates;  // [X 1]: see sale_values()
  matrix[n_groups * n_directions, K + 1] directions;
  array[n_chunks] int<lower=1> group;
  array[fitted] int<lower=1> sales_by_area;  // rows, listed area by area
  array[J + 1] int<lower=1> first_sale;      // where each area begins in that list

  // Exposure: see total_impact()
  int<lower=1> B;                            // bands of exposure
  array[B + 1] int<lower=1> share_start;
  vector<upper=0>[share_start[B + 1] - 1] log_share;
  int<lower=0> exposed;
  tuple(vector[exposed], array[exposed] int, array[n_chunks * chunk_rows + 1] int) shares_of;

  // Areas at every level, outermost first; the last J are the innermost.
  int<lower=1> L;                            // levels
  int<lower=J> U;
  array[U] int<lower=1, upper=L> level;
  array[U] int<lower=0, upper=U> parent;     // 0 at the outermost level
  array[L + 1] int<lower=1> level_start;
  array[U - J + 1] int<lower=1> first_child;

  // The rows for which log_lik and y_rep are wanted
  int<lower=0> N;
  vector[N] y;
  matrix[N, K] X;
  array[N] int<lower=1, upper=J> area;
  matrix<lower=0, upper=1>[N, B] exposure;
  int<lower=0, upper=1> keep_log_lik;
  int<lower=0, upper=1> keep_y_rep;

  // Priors
  array[2] real intercept_prior;             // mean, sd
  vector[K] beta_mean;
  vector<lower=0>[K] beta_precision;         // zero where a smooth's penalty stands in
  int<lower=0> S;                            // smooth scales
  matrix<lower=0>[K, S] penalty;
  array[2] vector[S] smooth_sd_prior;        // degrees of freedom, scale
  array[2] real sigma_prior;                 // degrees of freedom, scale
  array[2] vector[L] tau_prior;              // degrees of freedom, scale

  #include blocks/curves_data.stan

  // The pre-fit of the scales and the coefficients
  array[3] vector[1 + L + S] scale_map;
  tuple(matrix[K + 1, 2 + L + Q * B], matrix[K + 1, 2 + L + Q * B], matrix[K + 1, K + 1],
        matrix[S > 0 ? K + 1 : 0, S > 0 ? K + 1 : 0], vector[S > 0 ? K : 0]) coef_map;
