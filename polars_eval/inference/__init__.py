"""Intervals and standard errors, on the same state and formulas as the estimates."""
