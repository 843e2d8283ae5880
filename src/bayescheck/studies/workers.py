"""Worker processes for a run, which end with it however it ends."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from bayescheck.core.threads import CORES, stay_on_one_core

MOST_WORKERS = 8


@contextmanager
def workers(jobs: int, cores: int | None) -> Iterator[Executor | None]:
    """An executor, or None where one process is all that would be used."""
    count = min(jobs, cores or min(CORES, MOST_WORKERS))
    if count < 2:
        yield None
        return
    # A fork inherits the imports, which take longer than a small model's whole analysis.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    gc.freeze()  # Or the collector's marks would make each fork copy all that it inherits.
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, context, initializer=_settle_in)
    try:
        # The first job makes the forks, and must come before a progress bar starts its thread.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pool.submit(int)
        yield pool
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        pool.shutdown(cancel_futures=True)


def _settle_in() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr
    threadpool_limits(1)
    stay_on_one_core()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
