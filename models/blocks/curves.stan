    // The curves' parameters, and each curve at the pre-fit's exposures.
    vector[2 * B + 3] logs = shape_map.1 + shape_map.2 * shape_raw;
    jacobian += sum(logs);
    shape_a = exp(head(logs, B));
    shape_b = exp(segment(logs, B + 1, B));
    rate_a = exp(logs[2 * B + 1]);
    rate_b = exp(logs[2 * B + 2]);
    lambda = exp(logs[2 * B + 3]);
    matrix[Q * B, B] curves = curves_at(log_knots, shape_a, shape_b);
