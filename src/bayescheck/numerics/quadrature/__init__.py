"""Integrals of a log density in a few dimensions, and draws from it."""
