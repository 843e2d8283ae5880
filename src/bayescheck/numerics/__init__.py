"""Quadrature rules, mode search and proposals, on plain arrays."""
