"""Work on arrays, cut into chunks and shared among the cores."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from bayescheck.core.arrays import Array

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
THREADS = min(CORES, 4)
_this_thread = threading.local()

# Once a block this large has been freed, glibc keeps the memory of smaller ones for reuse
# (mallopt(3), M_MMAP_THRESHOLD). Otherwise page faults can cost more than the arithmetic.
np.empty(31 * 2**20, np.uint8)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def stay_on_one_core() -> None:
    """For a thread, or a process's only one, whose siblings use the other cores."""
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
            ThreadPoolExecutor(THREADS, initializer=stay_on_one_core) as pool,
        ):
            chunks = list(pool.map(run, starts))
    else:
        chunks = [run(start) for start in starts]
    return [np.concatenate(parts, axis=-1) for parts in zip(*chunks, strict=True)]
