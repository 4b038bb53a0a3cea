"""From labelled draws to diagnostics, criteria, impacts and predictions."""
