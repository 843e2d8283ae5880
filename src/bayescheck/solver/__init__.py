"""From a model to its posterior and evidence: exact, or else estimated."""
