"""False alarms and power of `check`, each beside its target.

    python benchmarks/check_rates.py [--runs 500] [--sampler-runs 200] [--only TEXT]

Each run has 4,000 draws and the default alpha. Nothing here is timed.
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm

import bayescheck as bc

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
import check_scenarios as scenarios

TARGETS = {
    "right": ("fail ≤ 1%, pass ≥ 95%", lambda s: s["fail"] <= 0.01 and s["pass"] >= 0.95),
    "subtle": ("fail ≥ 95%", lambda s: s["fail"] >= 0.95),
    "wrong": ("fail", lambda s: s["fail"] == 1),
    "never": ("never pass", lambda s: s["pass"] == 0),
    "funnel": ("not passed, tau named ≥ 90%", lambda s: s["tau"] >= 0.9),
}
TEN = {"groups": 9}


@dataclass
class Study:
    draws: str
    target: str
    fits: Callable[..., Iterable]
    name: str
    settings: dict | None = None
    real: bool = False


def made(maker, resampled=False, **options):
    def fits(case, rng, runs):
        return (scenarios.as_fit(maker(case, rng, **options), resampled) for _ in range(runs))

    return fits


def sampled(method, statistics=True, **options):
    def fits(case, rng, runs):
        for _ in range(runs):
            fit = bc.sample(case.model, method, random_seed=rng, progressbar=False, **options)
            yield fit if statistics else fit.drop_nodes("sample_stats")

    return fits


def mean_field(case, rng, runs):
    """One approximation, drawn from afresh for each run."""
    with case.model:
        fitted = pm.fit(30_000, random_seed=1, progressbar=False)
    return (fitted.sample(4000, random_seed=rng) for _ in range(runs))


def with_nan(case, rng):
    draws = scenarios.independent(case, rng)
    draws["theta"][0, 0] = np.nan
    return draws


def constant(case, rng):
    return {"theta": np.full((4, 1000), case.reference["theta"].ppf(rng.random()))}


def right(draws, fits, *names, real=False):
    for name in names:
        name, settings = name if isinstance(name, tuple) else (name, None)
        yield Study(draws, "right", fits, name, settings, real)


def studies():
    s, ten = scenarios, ("many_groups", TEN)
    single = ["rare_events", "longest_wait", "head_count", "two_modes"]
    several = ["small_sample", "change_point", "dice", "funnel"]
    sizes = ["straight_line", ten, "many_groups"]
    yield from right("independent", made(s.independent), *single, *several, *sizes)
    yield from right("AR(1), 0.9", made(s.autoregressive), *single, *sizes)
    large = ("many_groups", {"groups": 999})
    yield from right("AR(1), 0.5", made(s.autoregressive, rho=0.5), "many_groups", large, real=True)
    yield from right("AR(1), 0.9", made(s.autoregressive), large, real=True)
    yield from right("80% repeats", made(s.sticky), "rare_events", *several)
    yield from right("Metropolis", s.metropolis, "longest_wait", "banana", "change_point")
    yield from right("resampled, unmarked", made(s.copies), "small_sample")
    yield from right("4 replicates of relatives", made(s.relatives, True), "straight_line")
    smooth = ["rare_events", "small_sample", "dice", "eight_schools", "many_groups"]
    yield from right("NUTS", sampled("nuts"), *smooth, real=True)
    yield from right("SMC", sampled("smc"), *smooth, "two_modes", "change_point", real=True)
    four = {"chains": 4, "draws": 1000}
    peers = ["rare_events", "two_modes", "small_sample"]
    yield from right("PyMC's SMC, 4 chains", sampled("pymc-smc", **four), *peers, real=True)
    yield from right("SIR, 4 chains", sampled("sir", **four), "rare_events", real=True)
    for draws, maker in (("a mean off by 0.1 sd", s.shifted), ("an sd 8% too small", s.narrowed)):
        for name, settings in (("goals", None), ("straight_line", None), ten):
            yield Study(draws, "subtle", made(maker), name, settings)
    wrong = partial(Study, target="wrong")
    yield wrong("mean-field ADVI", fits=mean_field, name="straight_line", real=True)
    yield wrong("right marginals, unpaired", fits=made(s.unpaired), name="banana")
    yield wrong("all in one mode", fits=made(s.one_mode), name="two_modes")
    yield wrong("no Jacobian", fits=made(s.no_jacobian), name="rare_events")
    yield wrong("outer 2% cut off", fits=made(s.cut_off), name="longest_wait")
    yield wrong("outer 2% cut off", fits=made(s.cut_off), name="many_groups", settings=TEN)
    bare = sampled("nuts", statistics=False)
    yield Study("NUTS, no statistics", "funnel", bare, "eight_schools", {"centred": True}, True)
    yield Study("one NaN", "never", made(with_nan), "rare_events")
    yield Study("constant", "never", made(constant), "rare_events")
    yield Study("20 draws", "never", made(s.independent, draws=5), "rare_events")


def measure(study, runs, seed):
    case = scenarios.example(study.name, **(study.settings or {}))
    rng = np.random.default_rng([seed, *f"{study.draws}{study.name}".encode()])
    counts, findings = scenarios.verdicts(case, study.fits(case, rng, runs), seed + 1)
    counts["tau"] = sum(any(each.quantity == "tau" for each in run) for run in findings)
    shares = {key: counts[key] / runs for key in ("pass", "inconclusive", "fail", "tau")}
    target, met = TARGETS[study.target]
    size = len(scenarios.solved(case).free_labels)
    rates = [f"{shares[key]:.1%}" for key in ("pass", "inconclusive", "fail")]
    return [
        study.draws,
        f"{study.name} ({size})",
        runs,
        *rates,
        target,
        "yes" if met(shares) else "NO",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="for synthetic draws; 0 skips them")
    parser.add_argument(
        "--sampler-runs", type=int, default=200, help="for real samplers, and 1,000 parameters"
    )
    parser.add_argument("--only", default="", help='part of "draws model", as the table has them')
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Draws | Model (parameters) | Runs | Pass | Inconclusive | Fail | Target | Met |")
    print("|---|---|--:|--:|--:|--:|---|---|")
    for study in studies():
        runs = options.sampler_runs if study.real else options.runs
        if runs and options.only in f"{study.draws} {study.name}":
            print("|", " | ".join(map(str, measure(study, runs, options.seed))), "|", flush=True)


if __name__ == "__main__":
    main()
