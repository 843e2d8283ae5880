"""Array expressions of fixed shape, evaluated for a batch of points at once.

Every value carries the batch as a last axis, of length one where it is the same for all points.
That way indexing and reductions need no change, and NumPy's inner loops run over the batch.
"""
