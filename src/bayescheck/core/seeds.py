"""One meaning for `random_seed=` everywhere."""

from collections.abc import Sequence

import numpy as np

type RandomSeed = int | Sequence[int] | np.random.Generator | np.random.RandomState | None


def generator(random_seed: RandomSeed) -> np.random.Generator:
    """A generator for the seed; one that is given is used, and so advanced, as in PyMC."""
    return np.random.default_rng(random_seed)


def child_seed(rng: np.random.Generator) -> int:
    """An integer seed for a library that takes no generator."""
    return int(rng.integers(2**31 - 1))
