"""Estimators of the evidence, one to a file, on plain arrays."""
