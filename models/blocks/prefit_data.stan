  // Pre-fit: constants of the change of variables, which cannot alter the posterior
  array[8] int<lower=0> sizes;
  matrix[sizes[1], 6] hyper_map;
  array[2] matrix[sizes[2], sizes[3]] conditional_map;
  vector[sizes[2]] centre;
  matrix[sizes[2], sizes[5]] mode_map;
  array[2] matrix[sizes[5], sizes[3]] stretch_map;
  matrix[sizes[8], sizes[8]] rotation_map;
  matrix[sizes[2], sizes[4]] dense_map;
  vector[sizes[2]] diagonal_map;
  tuple(vector[sizes[6]], array[sizes[6]] int, array[sizes[2] + 1] int) sparse_map;
