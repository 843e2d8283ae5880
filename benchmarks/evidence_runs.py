"""Runs of every method on the benchmark's models, with fits and results kept on disk."""

import json
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import evidence_peers as peers
import numpy as np
import xarray as xr
from evidence_models import CASES, case

import bayescheck as bc
from bayescheck.model.density import Density
from bayescheck.samplers.draws import open_fit, posterior_points

OURS = ("bridge", "importance", "smc", "auto")
FROM_DRAWS = ("r-normal", "r-warp3", "morphz")
NESTED = ("nautilus", "dynesty")
METHODS = (*OURS, *FROM_DRAWS, "pm.sample_smc", *NESTED)
LARGEST_NESTED = 10


def add_options(parser, methods):
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--methods", nargs="*", choices=methods, default=list(methods))
    parser.add_argument(
        "--cache", type=Path, default=Path(tempfile.gettempdir(), "bayescheck-bench")
    )


@cache
def model_of(name):
    return case(name).build()


def fit_of(name, seed, folder):
    """4 x 1000 draws: by NUTS, or by SMC where NUTS cannot cross between modes or round a bend."""
    path = folder / "fits" / f"{name}-{seed}.nc"
    if not path.exists():
        method = "smc" if case(name).kind in ("multimodal", "curved") else "nuts"
        fit = bc.sample(model_of(name), method, chains=4, draws=1000, random_seed=seed)
        if method == "smc":
            # Shuffled, they are as good as independent, which is what the peers assume.
            order = np.random.default_rng(seed).permutation(1000)
            posterior = fit["posterior"].to_dataset().isel(draw=order).drop_vars("draw")
            fit = xr.DataTree.from_dict({"posterior": posterior.drop_attrs()})
        path.parent.mkdir(parents=True, exist_ok=True)
        fit.to_netcdf(path.with_suffix(".part"), engine="h5netcdf")
        path.with_suffix(".part").rename(path)
    return open_fit(path)


def ours(name, method, seed, folder):
    """`auto` gets a new model each time, so that its seconds include all compiling."""
    fit = fit_of(name, seed, folder) if method == "bridge" else None
    model = case(name).build() if method == "auto" else model_of(name)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=bc.BayescheckWarning):
        result = bc.evidence(model, fit, method=method, random_seed=seed, progressbar=False)
    seconds = time.perf_counter() - started
    return {
        "log_z": result.log_z,
        "seconds": seconds,
        "error": result.error,
        "reliable": result.reliable,
    }


@contextmanager
def runner(name, method, folder):
    """Yields `f(seed)`, giving a row, and the seconds that the method spends on compiling."""

    def points(seed):
        return posterior_points(Density.of(model_of(name)), fit_of(name, seed, folder))

    def row(function):
        return lambda seed: dict(zip(("log_z", "seconds"), function(seed), strict=True))

    if method in OURS:
        ours("coin", method, 0, folder)  # Loads what is imported late.
        model_of.cache_clear()
        model = model_of(name)
        compiling = peers.timed(lambda: Density.of(model).cost)[1]
        yield lambda seed: ours(name, method, seed, folder), compiling
    elif method.startswith("r-"):
        with peers.r_bridge(name, method[2:], points(0).shape) as run:
            run(points(0), 0)
            yield row(lambda seed: run(points(seed), seed)), 0.0
    elif method == "morphz":
        compiling = peers.timed(lambda: peers.compiled_log_density(name))[1]
        yield row(lambda seed: peers.morphz(name, points(seed), seed)), compiling
    elif method == "pm.sample_smc":
        yield row(lambda seed: peers.pymc_smc(name, seed)), peers.pymc_compile_seconds(name)
    else:
        yield row(lambda seed: getattr(peers, method)(name, seed)), 0.0


def saved(name, method, folder):
    """A row for each seed so far, whose seconds are NaN unless it was timed; and the compiling."""
    path = result_path(name, method, folder)
    return json.loads(path.read_text()) if path.exists() else {"rows": [], "compiling": np.nan}


def measure(name, method, seeds, seconds, folder, timed):
    """Runs until there are `seeds` or they have taken `seconds`.

    Timed runs start from the first seed. Others add seeds, for the error alone, which a busy
    machine does not change.
    """
    record, path = saved(name, method, folder), result_path(name, method, folder)
    rows = record["rows"]
    todo = range(0 if timed else len(rows), seeds)
    if not todo:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with runner(name, method, folder) as (run, compiling):
        if timed:
            rows[:], record["compiling"] = [row | {"seconds": np.nan} for row in rows], compiling
        for seed in todo:
            row = run(seed)
            rows[seed : seed + 1] = [row if timed else row | {"seconds": np.nan}]
            path.write_text(json.dumps(record))
            if (seconds := seconds - row["seconds"]) < 0:
                break


def result_path(name, method, folder):
    return folder / "results" / f"{name}-{method}.json"


def against_target(what, sign, target, value):
    met = value >= target if sign == ">=" else value <= target
    verdict = "not measured" if np.isnan(value) else "yes" if met else "NO"
    return {"what": what, "target": f"{sign} {target}", "measured": value, "met": verdict}


def markdown(table):
    def cell(value):
        return "" if value != value else f"{value:.3g}" if isinstance(value, float) else str(value)

    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)
