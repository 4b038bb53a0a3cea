  // Each sale's discount and residual with no area effect, and what those say of every unit's effect: see pass_up().
  vector[K + 1] coef = append_row(beta, intercept);
  vector[rows(y_chunked)] impact = total_impact(gamma, shape_a, shape_b, log_share, share_start, shares_of);
  vector[rows(y_chunked)] discount = exp(-impact);
  vector[rows(y_chunked)] residual
    = y_chunked - discount .* sale_values(packed(coef, sigma), coordinates, directions, group);
  vector[U] unit_tau = packed(tau, sigma)[level];
  vector[2 * U] message = pass_up(
    group_sums(discount .* residual, rows(y_chunked), sales_by_area, first_sale) / square(sigma),
    group_sums(square(discount), rows(y_chunked), sales_by_area, first_sale) / square(sigma),
    tau, level_start, first_child);
