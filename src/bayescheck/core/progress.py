"""Progress bars that appear only on a terminal, and only once a job has proved slow."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Protocol

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

PATIENCE_SECONDS = 2.0

_lock = threading.Lock()


class Advance(Protocol):
    def __call__(self, n: float = 1, /) -> None:
        """Count `n` more steps as done."""


@contextmanager
def progress(
    description: str, total: float | None = None, enabled: bool = True
) -> Iterator[Advance]:
    """A bar for a job of `total` steps, or of unknown length. Nested bars stack."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda n=1: None
        return
    display = _display()
    task = display.add_task(description, total=total, visible=False)
    timer = threading.Timer(PATIENCE_SECONDS, _show, (task,))
    timer.daemon = True
    timer.start()
    try:
        yield lambda n=1: display.advance(task, n)
    finally:
        timer.cancel()
        _remove(task)


@cache
def _display() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        # Standard output may be a pipe that must receive exactly what is printed.
        redirect_stdout=False,
    )


def _show(task: TaskID) -> None:
    display = _display()
    with _lock:
        if task in display.task_ids:
            display.update(task, visible=True)
            display.start()


def _remove(task: TaskID) -> None:
    display = _display()
    with _lock:
        display.remove_task(task)
        if display.live.is_started and not any(each.visible for each in display.tasks):
            display.stop()
