"""A fit as one netCDF file: ArviZ's groups, and a group with all else that the fit needs."""
