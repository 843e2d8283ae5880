"""Integrating parameters out: closed forms, Eliminators, and the plans that stack them."""
