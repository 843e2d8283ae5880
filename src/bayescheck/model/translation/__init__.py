"""From PyTensor graphs to expressions, and PyTensor's own evaluation of them."""
