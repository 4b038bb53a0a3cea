// Nested Gaussian effects, integrated out in one pass up the tree and drawn in one pass down.
//
// Units are numbered level by level, outermost first, with siblings adjacent. Level l holds units
// start[l] to start[l + 1] - 1. What the sales below a unit say of its effect a is the log likelihood
// h * a - P * a^2 / 2.

/** Sums of x, which has this length, over groups: group g has members[first[g]:first[g + 1] - 1]. */
vector group_sums(vector x, data int length, data array[] int members, data array[] int first) {
  return csr_matrix_times_vector(size(first) - 1, length, ones_vector(size(members)), members, first, x);
}

/**
 * h for every unit and then P for every unit, from those of the innermost.
 *
 * @param first_child for each unit that has children, the number of its first; then one past the last unit
 */
vector pass_up(vector h, vector P, vector tau, data array[] int start, data array[] int first_child) {
  int L = rows(tau);
  int U = start[L + 1] - 1;
  vector[2 * U] message = rep_vector(0 * tau[1], 2 * U);
  message[start[L]:U] = h;
  message[U + start[L]:2 * U] = P;
  for (step in 1:L - 1) {
    int l = L + 1 - step;
    int count = start[l + 1] - start[l];
    array[count] int children = linspaced_int_array(count, 1, count);
    array[start[l] - start[l - 1] + 1] int first;
    for (g in 1:size(first)) {
      first[g] = first_child[start[l - 1] + g - 1] - start[l] + 1;
    }
    vector[count] inflation = 1 + rep_vector(square(tau[l]), count) .* message[U + start[l]:U + start[l + 1] - 1];
    for (half in 0:1) {
      vector[count] passed = message[half * U + start[l]:half * U + start[l + 1] - 1] ./ inflation;
      message[half * U + start[l - 1]:half * U + start[l] - 1] = group_sums(passed, count, children, first);
    }
  }
  return message;
}

/**
 * What integrating every effect out adds to the log density of the sales at zero effects.
 *
 * @param message the result of pass_up()
 * @param unit_tau the tau of each unit's level
 */
real nested_gain(vector message, vector unit_tau) {
  int U = rows(unit_tau);
  vector[U] inflation = 1 + square(unit_tau) .* message[U + 1:2 * U];
  return 0.5 * (sum(square(unit_tau .* message[1:U]) ./ inflation) - sum(log(inflation)));
}

/**
 * Every unit's effect, its parents' included, from the exact conditional.
 *
 * @param parent each unit's parent, or 0 at the outermost level
 */
vector nested_rng(vector message, vector unit_tau, data array[] int parent) {
  vector[rows(unit_tau)] effect;
  for (u in 1:rows(unit_tau)) {
    real above = parent[u] > 0 ? effect[parent[u]] : 0;
    real k = inv(1 + square(unit_tau[u]) * message[rows(unit_tau) + u]);
    effect[u] = normal_rng(k * (above + square(unit_tau[u]) * message[u]), unit_tau[u] * sqrt(k));
  }
  return effect;
}
