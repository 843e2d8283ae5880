"""Names for the array types used throughout."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type LogDensity = Callable[[Array], Array]
"""Maps points of shape (count, size) to log densities of shape (count,)."""

EPSILON = float(np.finfo(float).eps)
