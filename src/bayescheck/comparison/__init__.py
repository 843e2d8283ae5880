"""Questions about several models: compare, bayes_factor and sensitivity."""
