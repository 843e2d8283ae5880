"""A module of plots for each kind of result."""
