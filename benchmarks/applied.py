"""The main calls on models that nothing was tuned to: their answers, times and memory.

    python benchmarks/applied.py                      # a first run fills the compile cache
    python benchmarks/applied.py --scale 10 --alone   # ten times the rows or groups, and no peers

Each model has a process of its own. Its evidence is held against bridge sampling from NUTS draws,
or with `--alone` from exact draws where there are any.
"""

import argparse
import multiprocessing
import resource
import signal
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from applied_models import MODELS, OPTIONS
from evidence_peers import silence
from evidence_runs import markdown

import bayescheck as bc
from bayescheck.model.density import Density
from bayescheck.samplers.pymc_side import own_precision

SEEDED = {"random_seed": 1, "progressbar": False}


class Stopped(Exception):
    pass


def stop(*_):
    raise Stopped


def marginals_and_draws(exact):
    for label in exact.free_labels:
        with suppress(bc.NoExactAnswer):  # A mean may not exist.
            exact[label].ppf(0.5), exact[label].mean()
    return exact.sample(1000, chains=4, random_seed=1)


def measured(name, scale, alone):
    row, options = {"model": name}, OPTIONS.get(name, {})

    def timed(column, function, *arguments, **more):
        """None for a refusal."""
        start, result = time.perf_counter(), None
        with suppress(bc.BayescheckError):
            result = function(*arguments, **more)
        row[column] = time.perf_counter() - start
        return result

    def exact_with_evidence():
        exact = bc.exact(model, **options)
        return exact, exact.evidence

    model = MODELS[name](scale)
    exact, truth = timed("exact", exact_with_evidence) or (None, None)
    timed("exact again", exact_with_evidence)
    fit = exact and timed("marginals, draws", marginals_and_draws, exact)
    auto = timed("evidence", bc.evidence, MODELS[name](scale), **SEEDED, **options)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if not alone:
        with silence(), own_precision(Density.of(model)):
            fit = timed("pm.sample", pm.sample, model=model, **SEEDED)
    elif fit is None:
        fit = timed("sample", bc.sample, model, **SEEDED)
    bridge = timed("bridge", bc.evidence, model, fit, method="bridge", **SEEDED, **options)
    check = timed("check", bc.check, model, fit, **SEEDED)
    with tempfile.TemporaryDirectory() as folder:
        timed("report", bc.report, check, Path(folder, "report.html"))
    if not alone and row["evidence"] > 0.5:
        row["pm.sample_smc"] = smc_seconds(model, 2 * row["evidence"])

    # Bridge sampling is no witness where the draws are wrong or it cannot use them.
    second = bridge
    if not (bridge and bridge.reliable) or getattr(check, "verdict", None) == "fail":
        second = timed("smc", bc.evidence, model, method="smc", **SEEDED, **options)
    reliable = [each for each in (truth, auto, second) if each and each.reliable]
    gaps = [abs(a.log_z - b.log_z) / np.hypot(a.error, b.error) for a in reliable for b in reliable]
    return row | {
        "MB": round(megabytes),
        "answer": "exact" if exact else "estimated" if auto in reliable else "refused",
        "log evidence": f"{auto.log_z:.4f} ± {auto.error:.1g} ({auto.method})" if auto else "",
        "gap, in errors": max(gaps) if second in reliable else np.nan,
        "verdict": getattr(check, "verdict", "refused"),
    }


def smc_seconds(model, patience):
    """Infinite if it had to be stopped. A run of a few particles does the compiling first."""
    with silence(), suppress(Exception):
        signal.signal(signal.SIGALRM, stop)
        signal.alarm(20)
        pm.sample_smc(20, chains=1, model=model, **SEEDED)
    start = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, patience)
    # An interrupted Numba function raises other errors than ours.
    with silence(), suppress(Exception):
        pm.sample_smc(model=model, **SEEDED)
        signal.alarm(0)
        return time.perf_counter() - start
    return np.nan if signal.setitimer(signal.ITIMER_REAL, 0)[0] else np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--scale", type=int, default=1, help="times the rows or groups")
    parser.add_argument("--alone", action="store_true", help="leave PyMC's samplers out")
    parser.add_argument("--out", type=Path, help="a CSV file for the rows so far")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    _ = bc.exact, bc.check, bc.report  # The forks inherit these imports.
    rows = []
    for name in options.models:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            rows.append(pool.submit(measured, name, options.scale, options.alone).result())
        if options.out:
            pd.DataFrame(rows).to_csv(options.out, index=False)
    table = pd.DataFrame(rows)
    print(markdown(table), table["answer"].value_counts().to_dict(), sep="\n\n")


if __name__ == "__main__":
    main()
