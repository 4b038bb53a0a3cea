  // Pre-fit: constants of the change of variables, which cannot alter the posterior
  int<lower=0> n_hyper, n_unknowns;          // variance parameters, and Gaussian unknowns
  int<lower=0> n_weights;                    // in which the unknowns' precision is linear
  int<lower=0> n_dense, n_modes, n_links;    // dense columns, stretched directions and sparse entries
  int<lower=0> n_unrotated, n_rotated;
  matrix[n_hyper, 6] hyper_map;
  array[2] matrix[n_unknowns, n_weights] conditional_map;
  vector[n_unknowns] centre;
  matrix[n_unknowns, n_modes] mode_map;
  array[2] matrix[n_modes, n_weights] stretch_map;
  matrix[n_rotated, n_rotated] rotation_map;
  matrix[n_unknowns, n_dense] dense_map;
  vector[n_unknowns] diagonal_map;
  tuple(vector[n_links], array[n_links] int, array[n_unknowns + 1] int) sparse_map;
