"""Work on arrays, cut into chunks and shared among the cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from bayescheck.core.arrays import Array

THREADS = min(os.cpu_count() or 1, 4)
_this_thread = threading.local()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _mark_as_worker() -> None:
    _this_thread.is_worker = True


def in_chunks(
    function: Callable[[Array], list[Array]], points: Array, chunk: int, threaded: bool
) -> list[Array]:
    """`function` of successive rows of `points`, its results joined along their last axis.

    The chunks are the same with any number of threads, and so is the result.
    """

    def run(start: int) -> list[Array]:
        with np.errstate(all="ignore"):
            return function(points[start : start + chunk])

    starts = range(0, len(points), chunk)
    if len(starts) < 2:
        return run(0)
    if threaded and THREADS > 1 and not hasattr(_this_thread, "is_worker"):
        # BLAS would start threads of its own, which only get in the way of these.
        with (
            _libraries().limit(limits=1, user_api="blas"),
            ThreadPoolExecutor(THREADS, initializer=_mark_as_worker) as pool,
        ):
            chunks = list(pool.map(run, starts))
    else:
        chunks = [run(start) for start in starts]
    return [np.concatenate(parts, axis=-1) for parts in zip(*chunks, strict=True)]
