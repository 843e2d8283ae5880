"""Cholesky factors and solves, for stacks of matrices."""
