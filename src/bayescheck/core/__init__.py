"""Errors, findings, result records, seeds, progress and executors."""
