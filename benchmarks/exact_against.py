"""`exact` on the models of exact_speed.py, in this checkout and in another, taken in turn.

A machine's speed drifts, so each pair of runs is made back to back and the median ratio is kept.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from exact_speed import TARGETS, built

import bayescheck as bc


def seconds(name):
    model, known = built(name)
    start = time.perf_counter()
    with suppress(bc.NoEvidence):
        _ = bc.exact(model, **known.options).evidence
    return time.perf_counter() - start


def serve():
    """For each name read: the first call and a repeated one, in a fork that has run neither."""
    _ = bc.exact
    for line in sys.stdin:
        if not os.fork():
            print(json.dumps([seconds(line.strip()) for _ in range(2)]), flush=True)
            os._exit(0)
        os.wait()


def server(checkout):
    return subprocess.Popen(
        [sys.executable, "-W", "ignore", __file__, "--serve", checkout],
        env=os.environ | {"PYTHONPATH": str(checkout / "src")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(process, name):
    print(name, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("models", nargs="*", help="parts of the names of the models to time")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    ratios = []
    print("| Model | Other, s | This, s | Ratio |\n|---|---|---|---|")
    with server(options.other) as other, server(Path(__file__).resolve().parents[1]) as this:
        for name in TARGETS:
            if options.models and not any(part in name for part in options.models):
                continue
            runs = np.array([[ask(other, name), ask(this, name)] for _ in range(options.pairs)])
            ratios.append(np.median(runs[:, 1] / runs[:, 0], axis=0))
            cells = (
                ", ".join(f"{x:.3g}" for x in pair) for pair in [*np.median(runs, 0), ratios[-1]]
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    mean, worst = np.exp(np.log(ratios).mean(axis=0)), np.max(ratios, axis=0)
    print(f"Geometric mean {mean.round(2)}, worst {worst.round(2)}")
    return None


if __name__ == "__main__":
    main()
