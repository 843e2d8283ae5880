"""The calls that take one model: exact, sample, evidence and each."""
