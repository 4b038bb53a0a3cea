// A smooth function of two variables, from a table of the coefficients of quintic B-splines.

/**
 * The function's values. Beyond the table they continue in a straight line.
 *
 * @param table a row a value, and a column a pair of splines; the second axis runs fastest
 * @param axes each is cut into equal cells of asinh((x - centre) / bend): centre, bend, first edge, width
 * @param cells how many cells each axis has; it has five more splines
 */
vector look_up(vector point, data matrix table, data array[,] real axes, data array[] int cells) {
  array[2] int cell = {0, 0};
  matrix[6, 2] splines;
  for (k in 1:2) {
    real x = (point[k] - axes[k, 1]) / axes[k, 2];
    real u = fmin(fmax((asinh(x) - axes[k, 3]) / axes[k, 4], 0), cells[k]);
    real nearest = axes[k, 3] + axes[k, 4] * u;
    real beyond = (x - sinh(nearest)) / (axes[k, 4] * cosh(nearest));  // in cells; zero within the table
    while (u > cell[k] + 1) {
      cell[k] += 1;
    }
    real f = u - cell[k];
    vector[6] powers = [1, f, f ^ 2, f ^ 3, f ^ 4, f ^ 5]';
    powers += beyond * [0, 1, 2 * f, 3 * f ^ 2, 4 * f ^ 3, 5 * f ^ 4]';
    splines[:, k] = [[1, -5, 10, -10, 5, -1], [26, -50, 20, 20, -20, 5], [66, 0, -60, 0, 30, -10],
                     [26, 50, 20, -20, -20, 10], [1, 5, 10, 10, 5, -5], [0, 0, 0, 0, 0, 1]] * powers / 120;
  }
  array[36] int near;
  for (a in 1:6) {
    for (b in 1:6) {
      near[6 * (a - 1) + b] = (cell[1] + a - 1) * (cells[2] + 5) + cell[2] + b;
    }
  }
  return table[:, near] * to_vector(splines[:, 2] * splines[:, 1]');
}
