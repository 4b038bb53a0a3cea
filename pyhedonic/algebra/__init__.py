"""Numerics on bare arrays: sufficient statistics, integrals over area effects, and the pre-fit."""
