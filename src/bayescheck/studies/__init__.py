"""Model files and their data."""
