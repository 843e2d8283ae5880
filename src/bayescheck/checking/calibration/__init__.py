"""A sampler's record over many simulated data sets."""
