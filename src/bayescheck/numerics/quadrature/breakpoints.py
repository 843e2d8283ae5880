"""Where switches change sign along lines."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import elementwise

from bayescheck.core.arrays import Array

ELEMENTS_AT_ONCE = 2**22
MOST_DIP_STEPS = 14

type OnLines = Callable[[Array, Array], Array]
"""Maps a line number and a t for each point to the switches there, as (functions, count)."""


def changes_sign(values: Array) -> bool:
    """Whether any function of `values` (functions, count) takes both signs."""
    return bool(((values > 0).any(axis=1) & (values < 0).any(axis=1)).any())


def crossings(values: OnLines, line: Array, t: Array, functions: int) -> tuple[Array, Array]:
    """The scanned places, sorted by line and t, together with the roots between them.

    A second pass looks between the first roots: |x - c| < w changes sign only beside its kink.
    """
    for _ in range(2 if functions > 1 else 1):
        root_line, root = _roots(values, line, t, max(ELEMENTS_AT_ONCE // functions, 4))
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

    def towards_zero(at: Array, on: Array, which: Array, sign: Array) -> Array:
        return sign * own(at, on, which)

    for start in range(0, len(t) - 1, block - 2):
        on, at = line[start : start + block], t[start : start + block]
        heights = values(on, at)
        signs = np.sign(heights)
        apart = (on[1:] == on[:-1]) & (np.diff(at) > 1e-12 * np.abs(at[1:]))
        which, left = np.nonzero((signs[:, 1:] * signs[:, :-1] < 0) & apart)
        brackets = [(at[left], at[left + 1], on[left], which)]
        # Where a switch turns back short of zero, it may cross twice between two places.
        sizes, level = np.abs(heights), (signs[:, 1:] == signs[:, :-1]) & apart
        dips = level[:, :-1] & level[:, 1:] & (sizes[:, 1:-1] < sizes[:, :-2])
        rise = np.maximum(sizes[:, :-2], sizes[:, 2:]) - sizes[:, 1:-1]
        which, left = np.nonzero(dips & (sizes[:, 1:-1] <= sizes[:, 2:]) & (sizes[:, 1:-1] < rise))
        if len(left):
            around, extra = (at[left], at[left + 1], at[left + 2]), (on[left], which)
            lowest = elementwise.find_minimum(
                towards_zero, around, args=(*extra, signs[which, left]), maxiter=MOST_DIP_STEPS
            )
            crossed = lowest.f_x < 0
            for ends in ((around[0], lowest.x), (lowest.x, around[2])):
                brackets.append(
                    (ends[0][crossed], ends[1][crossed], on[left][crossed], which[crossed])
                )
        low, high, on, which = (np.concatenate(each) for each in zip(*brackets, strict=True))
        if len(low):
            tolerances = {"xatol": 1e-15, "xrtol": 1e-15}
            found = elementwise.find_root(own, (low, high), args=(on, which), tolerances=tolerances)
            lines.append(on[found.success])
            roots.append(found.x[found.success])
    return np.concatenate(lines), np.concatenate(roots)
