"""`bayescheck run`: analyse every variant, bring each study together, and write the files."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

from bayescheck.core.errors import BayescheckError
from bayescheck.core.executors import Failure, run_jobs
from bayescheck.core.findings import BayescheckWarning
from bayescheck.reporting import files
from bayescheck.samplers.draws import open_fit
from bayescheck.studies.outcome import Outcome, StudyOutcome
from bayescheck.studies.plan import Study, require_one_variant
from bayescheck.studies.synthesis import Run, comparisons, exhibits
from bayescheck.studies.variant import Analysed, analyse
from bayescheck.studies.workers import workers

REPORT, RESULTS = "index.html", "results.json"

type Jobs = Mapping[tuple[str, str], Callable[[], Any]]


def run(
    studies: Sequence[Study],
    out: Path,
    *,
    seed: int,
    draws_from: Path | None = None,
    cores: int | None = None,
) -> Outcome:
    """The same seed gives the same numbers on any number of cores."""
    variants = {(study.name, each.name): each for study in studies for each in study.variants}
    for name in (REPORT, RESULTS):
        files.require_replaceable(out / name)
    require_one_variant(studies, draws_from)
    given = {draws_from.name: open_fit(draws_from)} if draws_from else None

    with workers(len(variants), cores) as pool:
        jobs = {
            key: partial(analyse, variant, variant.seed(seed), given, pool is None)
            for key, variant in variants.items()
        }
        analysed: dict[tuple[str, str], Analysed] = _complete(jobs, pool, "Analysing")
        together = _complete(_joint_jobs(studies, analysed, seed), pool, "Reporting")

    draws = _draw_files(analysed)
    outcome = Outcome(
        [
            StudyOutcome(
                study,
                {each.name: analysed[study.name, each.name] for each in study.variants},
                together[study.name, "comparisons"],
                together[study.name, "exhibits"],
                {each.name: draws[study.name, each.name] for each in study.variants},
            )
            for study in studies
        ],
        seed,
    )
    contents = {
        out / name: analysed[key].draws[sampler]
        for key, names in draws.items()
        for sampler, name in names.items()
    }
    contents[out / RESULTS] = files.json_bytes(outcome.to_dict())
    contents[out / REPORT] = outcome.page().encode()
    files.write(contents)
    return outcome


def _joint_jobs(
    studies: Sequence[Study], analysed: Mapping[tuple[str, str], Analysed], seed: int
) -> Jobs:
    jobs = {}
    for study in studies:
        runs = {}
        for variant in study.variants:
            done = analysed[study.name, variant.name]
            runs[variant.name] = Run(
                variant, variant.seed(seed), done.fits, done.fits[done.best_fit], done.evidence
            )
        jobs[study.name, "exhibits"] = partial(exhibits, study.file, runs)
        jobs[study.name, "comparisons"] = partial(comparisons, study.file, runs)
    # Exhibits take longest, so they start first.
    return dict(sorted(jobs.items(), key=lambda item: item[0][1] != "exhibits"))


def _complete(jobs: Jobs, pool: Executor | None, description: str) -> dict[tuple[str, str], Any]:
    def stop_at_failure(key: tuple[str, str], outcome: Any) -> None:
        if isinstance(outcome, Failure):
            raise BayescheckError(f"{', '.join(dict.fromkeys(key))}: {outcome.message}")

    return run_jobs(
        _quietly,
        jobs,
        executor=pool,
        description=description,
        progressbar=True,
        finished=stop_at_failure,
    )


def _quietly(job: Callable[[], Any]) -> Any:
    """The report and the exit code already say what is unreliable."""
    with warnings.catch_warnings(action="ignore", category=BayescheckWarning):
        return job()


def _draw_files(analysed: Mapping[tuple[str, str], Analysed]) -> dict[Any, dict[str, str]]:
    """A file name for each fit, safe on any system and distinct whatever the variants' names."""
    names: dict[Any, dict[str, str]] = {}
    taken: set[str] = set()
    for place, (key, done) in enumerate(analysed.items(), start=1):
        stem = re.sub(r"[^a-z0-9]+", "-", " ".join(dict.fromkeys(key)).lower())[-80:].strip("-")
        while not stem or stem in taken:
            stem += str(place)
        taken.add(stem)
        names[key] = {sampler: f"{stem}.{sampler}.nc" for sampler in done.draws}
    return names
