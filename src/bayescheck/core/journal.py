"""The file behind `out=`: a JSON line for each finished row, so that a long run can resume."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from bayescheck.core.errors import BayescheckError
from bayescheck.core.executors import Failure, run_jobs
from bayescheck.core.seeds import RandomSeed, child_seed, generator

FORMAT = "bayescheck journal"
VERSION = 1

type Row = dict[str, Any]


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
    A run with no seed takes the seed of the run that it resumes.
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
        if self.path is None:
            return
        if self.path.is_dir():
            self.path /= f"{call}.jsonl"
        run = {"call": call} | {part: digest(value) for part, value in identity().items()}
        try:
            if self.path.exists() and self.path.stat().st_size:
                self._resume(self.path, run, seeded=random_seed is not None)
            else:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._append({"format": FORMAT, "version": VERSION, "seed": self.seed, "run": run})
        except OSError as error:
            raise BayescheckError(
                f"{self.path} cannot be used for `out` ({error.strerror}). Choose another path."
            ) from error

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
        run_jobs(
            work,
            {key: (job, self.seed_for(key)) for key, job in jobs.items() if key not in self.rows},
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
        if self.path is not None:
            with self.path.open("a", encoding="ascii") as file:
                file.write(json.dumps(entry) + "\n")

    def _resume(self, path: Path, run: Mapping[str, str], seeded: bool) -> None:
        with path.open("r+b") as file:
            header = _parse(file.readline(10_000))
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
            lines = file.readlines()
            # An interrupt can tear the last line. Whatever does not parse is computed again.
            if lines and not lines[-1].endswith(b"\n"):
                file.truncate(file.tell() - len(lines.pop()))
        entries = map(_parse, lines)
        self.rows = {each["key"]: each["row"] for each in entries if each.keys() == {"key", "row"}}


def _parse(line: bytes) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) else {}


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
