"""Plots, HTML and JSON."""
