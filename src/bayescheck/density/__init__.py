"""From a PyMC model to a batched log density: the only reader of PyTensor graphs."""
