"""Every public call on models that nothing was tuned to: what is solved, estimated and refused.

Each evidence is held against bridge sampling from NUTS draws, and against the exact one if any.
"""

import argparse
import resource
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from applied_models import MODELS, OPTIONS

import bayescheck as bc


def timed(function, *arguments, **options):
    start = time.perf_counter()
    try:
        result = function(*arguments, **options)
    except bc.BayescheckError as refusal:
        result = refusal
    return result, time.perf_counter() - start


def row(name, scale, folder):
    model, options = MODELS[name](scale), OPTIONS.get(name, {})
    exact, exact_seconds = timed(bc.exact, model, **options)
    auto, auto_seconds = timed(bc.evidence, model, random_seed=1, **options)
    fit, fit_seconds = timed(bc.sample, model, random_seed=1, target_accept=0.9)
    bridge, _ = timed(bc.evidence, model, fit, method="bridge", random_seed=1, **options)
    check, check_seconds = timed(bc.check, model, fit, random_seed=1)
    _, report_seconds = timed(bc.report, [check], folder / f"{name}.html")
    solved = isinstance(exact, bc.ExactPosterior)
    reliable = isinstance(auto, bc.Evidence) and auto.reliable
    others = [
        each
        for each in (exact.evidence if solved else None, bridge)
        if getattr(each, "reliable", False)
    ]
    gaps = [
        abs(each.log_z - auto.log_z) / np.hypot(each.error, auto.error)
        for each in others
        if reliable
    ]
    outcome = "exact" if solved else "estimated" if reliable else "refused"
    cells = [
        name,
        outcome,
        f"{auto.log_z:.4f} ± {auto.error:.1g} ({auto.method})" if reliable else str(auto)[:80],
        f"{max(gaps):.1f}" if gaps else "not confirmed",
        getattr(check, "verdict", str(check)[:80]),
        *(
            f"{each:.1f}"
            for each in (exact_seconds, auto_seconds, fit_seconds, check_seconds, report_seconds)
        ),
    ]
    return outcome, "| " + " | ".join(cells) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--scale", type=int, default=1, help="times the rows or groups")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bc.BayescheckWarning)
    timings = [f"{call}, s" for call in ("exact", "evidence", "sample", "check", "report")]
    header = ["Model", "Answer", "`evidence`", "Gap to the others, in errors", "NUTS", *timings]
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            outcome, line = row(name, options.scale, Path(folder))
            outcomes[outcome] += 1
            print(line, flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"\n{dict(outcomes)}; peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
