"""Where switches change sign along lines."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import elementwise

from bayescheck.core.arrays import Array

ELEMENTS_AT_ONCE = 2**22

type OnLines = Callable[[Array, Array], Array]
"""Maps a line number and a t for each point to the switches there, as (functions, count)."""


def crossings(values: OnLines, line: Array, t: Array, functions: int) -> tuple[Array, Array]:
    """The scanned places, sorted by line and t, together with the roots between them.

    A second pass looks between the first roots: |x - c| < w changes sign only beside its kink.
    """
    for _ in range(2 if functions > 1 else 1):
        root_line, root = _roots(values, line, t, max(ELEMENTS_AT_ONCE // functions, 2))
        line, t = np.append(line, root_line), np.append(t, root)
        order = np.lexsort((t, line))
        line, t = line[order], t[order]
        if not len(root):
            break
    return line, t


def _roots(values: OnLines, line: Array, t: Array, block: int) -> tuple[Array, Array]:
    lines, roots, limit = [line[:0]], [t[:0]], 1e300

    def own(at: Array, on: Array, which: Array) -> Array:
        parts = [
            values(on[rows].astype(int), at[rows])[which[rows].astype(int), np.arange(len(rows))]
            for rows in np.array_split(np.arange(len(at)), len(at) // block + 1)
        ]
        return np.concatenate(parts).clip(-limit, limit)

    for start in range(0, len(t) - 1, block - 1):
        on, at = line[start : start + block], t[start : start + block]
        signs = np.sign(values(on, at))
        apart = (on[1:] == on[:-1]) & (np.diff(at) > 1e-12 * np.abs(at[1:]))
        which, left = np.nonzero((signs[:, 1:] * signs[:, :-1] < 0) & apart)
        if len(left):
            tolerances = {"xatol": 1e-15, "xrtol": 1e-15}
            found = elementwise.find_root(
                own, (at[left], at[left + 1]), args=(on[left], which), tolerances=tolerances
            )
            lines.append(on[left][found.success])
            roots.append(found.x[found.success])
    return np.concatenate(lines), np.concatenate(roots)
