"""The file behind `out=`: a JSON line for each finished row, so that a long run can resume."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
from filelock import lock_descriptor

from bayescheck.core.errors import BayescheckError
from bayescheck.core.executors import Failure, run_jobs
from bayescheck.core.seeds import RandomSeed, child_seed, generator

FORMAT = "bayescheck journal"
VERSION = 1
_START = json.dumps({"format": FORMAT}).removesuffix("}").encode()

type Row = dict[str, Any]

_OPEN: set[FileIO] = set()


def _close_inherited() -> None:
    """A forked worker would share the lock, and hold it after its parent had been killed."""
    while _OPEN:
        _OPEN.pop().close()


if os.name == "posix":
    os.register_at_fork(after_in_child=_close_inherited)


def digest(value: Any) -> str:
    """A fingerprint of nested mappings, sequences and arrays that is the same in any process."""
    match value:
        case Mapping():
            content = repr(sorted((str(key), digest(item)) for key, item in value.items())).encode()
        case list() | tuple():
            content = repr([digest(item) for item in value]).encode()
        case np.ndarray() if value.dtype != object:
            content = f"{value.dtype.str}{value.shape}".encode() + value.tobytes()
        case np.ndarray():
            content = repr(value.tolist()).encode()
        case _:
            content = repr(value).encode()
    return hashlib.blake2b(content, digest_size=16).hexdigest()


class Journal:
    """The rows of one run by their keys, kept in memory and, given `out`, on disk.

    `identity` holds whatever decides the rows. A file that differs in any of it is refused.
    A run with no seed takes the seed of the run that it resumes. The file is locked until
    `complete` ends or `close` is called.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] | None,
        call: str,
        identity: Callable[[], Mapping[str, Any]],
        random_seed: RandomSeed,
    ) -> None:
        self.rows: dict[str, Row] = {}
        self.seed = child_seed(generator(random_seed))
        self.path = None if out is None else Path(out)
        self._file: FileIO | None = None
        if self.path is None:
            return
        if self.path.is_dir():
            self.path /= f"{call}.jsonl"
        run = {"call": call} | {part: digest(value) for part, value in identity().items()}
        try:
            self._open(self.path, run, seeded=random_seed is not None)
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError):
                raise
            raise BayescheckError(
                f"{self.path} cannot be used for `out` ({error.strerror}). Choose another path."
            ) from error

    def close(self) -> None:
        if self._file is not None:
            _OPEN.discard(self._file)
            self._file.close()

    def seed_for(self, key: str) -> int:
        """A job's seed, which depends on neither the other jobs nor the workers."""
        return int(digest([self.seed, key]), 16)

    def complete[Job](
        self,
        work: Callable[[tuple[Job, int]], Row],
        jobs: Mapping[str, Job],
        *,
        executor: Executor | None,
        description: str,
        progressbar: bool,
    ) -> dict[str, Row]:
        """A row for every job: `work((job, seed))`, unless an earlier run has finished it."""
        missing = [key for key in jobs if key not in self.rows]
        with closing(self):
            run_jobs(
                work,
                {key: (jobs[key], self.seed_for(key)) for key in missing},
                executor=executor,
                description=description,
                progressbar=progressbar,
                finished=self._record,
            )
        return {key: self.rows[key] for key in jobs}

    def _record(self, key: str, outcome: Row | Failure) -> None:
        self.rows[key] = {"problem": outcome.message} if isinstance(outcome, Failure) else outcome
        if not (isinstance(outcome, Failure) and outcome.lost):
            self._append({"key": key, "row": self.rows[key]})

    def _append(self, entry: Mapping[str, Any]) -> None:
        if self._file is not None:
            self._file.write(f"{json.dumps(entry)}\n".encode())

    def _open(self, path: Path, run: Mapping[str, str], seeded: bool) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = file = FileIO(path, "a+")
        _OPEN.add(file)
        # The system drops this lock with the process, and it needs no file of its own.
        if not lock_descriptor(file.fileno(), blocking=False):
            raise BayescheckError(
                f"{path} is in use by another run. Let that finish, or give `out` another path."
            )
        file.seek(0)
        start = file.read(10_000)
        header, length = _parse(start)
        if not header and b"\n" not in start and _START.startswith(start[: len(_START)]):
            # New, or interrupted within its header.
            file.truncate(0)
            self._append({"format": FORMAT, "version": VERSION, "seed": self.seed, "run": run})
            return
        _require_journal(path, header)
        changed = [part for part in run if header["run"].get(part) != run[part]]
        if seeded and header["seed"] != self.seed:
            changed.append("seed")
        if changed:
            raise BayescheckError(
                f"{path} holds a run that differs from this in its {' and '.join(changed)}. "
                "Repeat that run's arguments to resume it, or give `out` another path."
            )
        self.seed = header["seed"]
        # An interrupt can tear the last line. Whatever does not parse is computed again.
        *lines, torn = (start[length:] + file.readall()).split(b"\n")
        file.truncate(file.tell() - len(torn))
        if not lines:
            file.write(b"\n")
        entries = (_parse(line)[0] for line in lines)
        self.rows = {each["key"]: each["row"] for each in entries if each.keys() == {"key", "row"}}


def _parse(text: bytes) -> tuple[dict[str, Any], int]:
    """The JSON object that `text` starts with, and its length."""
    try:
        entry, length = json.JSONDecoder().raw_decode(text.decode("ascii", "replace"))
    except ValueError:
        return {}, 0
    return (entry, length) if isinstance(entry, dict) else ({}, 0)


def _require_journal(path: Path, header: Mapping[str, Any]) -> None:
    if header.get("format") != FORMAT:
        raise BayescheckError(
            f"{path} exists and was not written by `out=`, so it is left alone. "
            "Give `out` another path."
        )
    if header.get("version") != VERSION:
        raise BayescheckError(
            f"{path} has format version {header.get('version')}, and this bayescheck reads version "
            f"{VERSION}. Resume it with the release that wrote it, or give `out` another path."
        )
