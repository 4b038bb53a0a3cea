"""From users' tables to a checked design and graph."""
