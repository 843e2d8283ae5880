"""A PyMC or Bambi model as a batched log density: the only reader of PyTensor graphs."""
