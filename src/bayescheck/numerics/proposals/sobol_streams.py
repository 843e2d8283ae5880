"""Independent randomisations of one Sobol sequence."""

import numpy as np
from scipy.stats import qmc

from bayescheck.core.arrays import Array

BITS = 30


class SobolStreams:
    """One scrambled sequence under `streams` random digital shifts.

    Given the scramble, the streams are independent and each is unbiased, so their spread is a
    standard error. Sharing the scramble saves its set-up, and leaves errors with light tails.
    """

    def __init__(self, size: int, streams: int, rng: np.random.Generator) -> None:
        self._sequence = qmc.Sobol(size, bits=BITS, rng=rng)
        self._shifts = rng.integers(2**BITS, size=(size, streams, 1), dtype=np.int32)

    def take(self, count: int) -> Array:
        """The next `count` (a power of two) points of each stream, one stream after another."""
        digits = (self._sequence.random(count).T * 2**BITS).astype(np.int32)
        shifted = (digits[:, None] ^ self._shifts).reshape(len(digits), -1)
        return ((shifted + 0.5) * 2.0**-BITS).T
