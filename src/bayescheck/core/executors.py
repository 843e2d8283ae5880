"""The one way in which many jobs are run: here, or on any `concurrent.futures` executor."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched
from typing import Any

import cloudpickle

from bayescheck.core.errors import BayescheckError
from bayescheck.core.progress import progress

# Enough chunks to balance a cluster, each small enough that an interrupt loses little.
CHUNKS = 256
LARGEST_CHUNK = 32


@dataclass(frozen=True)
class Failure:
    """A job that raised, or that was `lost` with its worker and so may succeed another time."""

    message: str
    lost: bool = False


def run_jobs[Key, Job, Outcome](
    work: Callable[[Job], Outcome],
    jobs: Mapping[Key, Job],
    *,
    executor: Executor | None,
    description: str,
    progressbar: bool,
    finished: Callable[[Key, Outcome | Failure], None] = lambda key, outcome: None,
) -> dict[Key, Outcome | Failure]:
    """`work(job)` for every job, in the order of `jobs`; `finished` hears of each as it ends.

    `work` is unpickled once in each worker process, so whatever it compiles serves all of that
    worker's jobs. A job must carry its own seed.
    """
    if executor is None:
        stream = ((key, _attempt(work, job)) for key, job in jobs.items())
    else:
        stream = _distribute(_as_executor(executor), work, jobs)  # type: ignore[assignment]
    outcomes = {}
    with progress(description, len(jobs), progressbar) as advance, closing(stream):
        for key, outcome in stream:
            outcomes[key] = outcome
            finished(key, outcome)
            advance()
    return {key: outcomes[key] for key in jobs}


def _attempt[Job, Outcome](work: Callable[[Job], Outcome], job: Job) -> Outcome | Failure:
    try:
        return work(job)
    except BayescheckError as refusal:
        return Failure(str(refusal))
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}")


def _as_executor(executor: Any) -> Executor:
    if isinstance(executor, Executor):
        return executor
    if hasattr(executor, "get_executor"):
        return executor.get_executor()
    raise BayescheckError(
        f"`executor` is {executor!r}. Pass a concurrent.futures executor, such as "
        "ProcessPoolExecutor(4), or a Dask client."
    )


def _distribute(
    executor: Executor, work: Callable[[Any], Any], jobs: Mapping[Any, Any]
) -> Iterator[tuple[Any, Any]]:
    submit = _submitter(executor, work)
    size = min(math.ceil(len(jobs) / CHUNKS), LARGEST_CHUNK) or 1
    waiting = list(batched(jobs, size, strict=False))
    running: dict[Future[list[Any]], tuple[Any, ...]] = {}
    try:
        while waiting or running:
            for keys in waiting:
                running[submit([jobs[key] for key in keys])] = keys
            waiting = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                keys = running.pop(future)
                error = "cancelled" if future.cancelled() else future.exception()
                if error is None:
                    yield from zip(keys, future.result(), strict=True)
                elif not isinstance(error, Exception | str):
                    raise error
                elif len(keys) > 1:
                    # One job may have killed the worker; the others deserve a run of their own.
                    waiting += [(key,) for key in keys]
                else:
                    yield keys[0], Failure(f"The executor lost this job: {error!r}", lost=True)
    finally:
        for future in running:
            future.cancel()


def _submitter(
    executor: Executor, work: Callable[[Any], Any]
) -> Callable[[list[Any]], Future[list[Any]]]:
    if isinstance(executor, ThreadPoolExecutor):
        return lambda chunk: executor.submit(_run_chunk, work, chunk)
    packed = _pack(work)

    def submit(chunk: list[Any]) -> Future[list[Any]]:
        try:
            return executor.submit(_run_packed_chunk, packed, _pack(chunk))
        except RuntimeError as broken:
            refused: Future[list[Any]] = Future()
            refused.set_exception(broken)
            return refused

    return submit


def _pack(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise BayescheckError(
            f"The model or function cannot be sent to the executor's workers ({error}). Remove "
            "what cannot be pickled, such as an open file or a lock, or leave out `executor`."
        ) from error


@lru_cache(maxsize=2)
def _unpacked(work: bytes) -> Callable[[Any], Any]:
    return cloudpickle.loads(work)


def _run_packed_chunk(work: bytes, chunk: bytes) -> list[Any]:
    return _run_chunk(_unpacked(work), cloudpickle.loads(chunk))


def _run_chunk(work: Callable[[Any], Any], chunk: list[Any]) -> list[Any]:
    return [_attempt(work, job) for job in chunk]
