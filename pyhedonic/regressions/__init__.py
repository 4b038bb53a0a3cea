"""A model bound to its data: its Stan inputs, and its equations in Python for whatever follows a fit."""
