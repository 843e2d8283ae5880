"""Holding a sampler's draws against a reference."""
