"""Densities that are fitted to weighted points, and even streams to draw them from."""
