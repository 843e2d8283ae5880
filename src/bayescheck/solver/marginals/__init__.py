"""Marginals, moments and expectations under an exact posterior."""
