"""Efficiency of each evidence method beside its peers: 1 / (mean squared error x seconds).

    python benchmarks/evidence.py                           # times a few seeds, on an idle machine
    python benchmarks/evidence.py --untimed --seconds 600   # adds seeds, for the errors
    python benchmarks/evidence.py --methods                 # only prints the tables

Results are kept in `--cache`; empty it when a method changes.

The peers are R's bridgesampling (Debian: r-cran-bridgesampling) and, from PyPI, morphz,
nautilus-sampler and dynesty. One that is not installed is left out.
"""

import argparse
import shutil
import sys
from importlib.util import find_spec
from itertools import product

import evidence_runs as runs
import numpy as np
import pandas as pd
from evidence_models import case

MODULES = {"morphz": "morphZ", "nautilus": "nautilus", "dynesty": "dynesty"}


def available(name, method):
    if method in runs.NESTED and case(name).size > runs.LARGEST_NESTED:
        return False
    if method.startswith("r-"):
        return shutil.which("Rscript") is not None
    return method not in MODULES or find_spec(MODULES[method]) is not None


def summary(name, method, folder):
    saved = runs.saved(name, method, folder)
    rows = pd.DataFrame(saved["rows"])
    # Below this, the truths themselves are uncertain.
    rmse = max(np.sqrt(np.mean((rows.log_z - case(name).log_z) ** 2)), 1e-7)
    total = rows.seconds.mean()
    seconds = total - saved["compiling"] * (method == "pm.sample_smc")
    return {
        "model": name,
        "method": method,
        "seeds": len(rows),
        "error": rmse,
        "seconds": seconds,
        "compiling": saved["compiling"],
        "total": total,
        "efficiency": 1 / (rmse**2 * seconds),
    }


def ratios(name, table):
    """Our side against the peer that each target names."""
    row = {"model": name, "kind": case(name).kind}
    peers = table.reindex(runs.FROM_DRAWS).dropna()
    if "bridge" in table.index and len(peers):
        best, bridge = peers.loc[peers.efficiency.idxmax()], table.loc["bridge"]
        row["best draws-based peer"] = best.name
        row["bridge efficiency"] = bridge.efficiency / best.efficiency
        row["bridge time"] = bridge.seconds / best.seconds
    if "pm.sample_smc" in table.index:
        peer = table.loc["pm.sample_smc"]
        if "smc" in table.index:
            row["smc efficiency"] = table.efficiency["smc"] / peer.efficiency
            row["smc time"] = table.seconds["smc"] / peer.seconds
        if "auto" in table.index:
            row["auto error"] = table.error["auto"] / peer.error
            row["auto time"] = table.total["auto"] / peer.total
    nested = table.reindex(runs.NESTED).dropna()
    if "auto" in table.index and len(nested):
        row["auto efficiency against nested"] = table.efficiency["auto"] / nested.efficiency.max()
    return row


def targets(ratio, table):
    def column(name):
        return ratio.get(name, pd.Series(np.nan, ratio.index))

    efficiency, smooth = column("bridge efficiency"), ratio.kind == "smooth"
    error = table.set_index(["model", "method"]).error.get(("regression-31", "smc"), np.nan)
    rows = [
        ("bridge efficiency, worst model", ">=", 4, efficiency.min()),
        ("bridge efficiency, worst smooth model", ">=", 20, efficiency[smooth].min()),
        ("bridge efficiency, geometric mean", ">=", 30, np.exp(np.log(efficiency).mean())),
        ("bridge time, worst model", "<=", 2, column("bridge time").max()),
        ("smc efficiency, worst model", ">=", 10, column("smc efficiency").min()),
        ("smc error on regression-31", "<=", 0.2, error),
        ("smc time on regression-31", "<=", 1, column("smc time").get("regression-31", np.nan)),
        ("auto time, worst model", "<=", 1, column("auto time").max()),
        ("auto error, worst model", "<=", 0.1, column("auto error").max()),
    ]
    return pd.DataFrame([runs.against_target(*row) for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    runs.add_options(parser, runs.METHODS)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=5, help="for each method and model")
    parser.add_argument("--untimed", action="store_true", help="add seeds, for the errors alone")
    options = parser.parse_args()
    for name, method in product(options.models, options.methods):
        if available(name, method):
            print(name, method, file=sys.stderr)
            limits = options.seeds, options.seconds
            runs.measure(name, method, *limits, options.cache, timed=not options.untimed)
    table = pd.DataFrame(
        summary(name, method, options.cache)
        for name in options.models
        for method in runs.METHODS
        if runs.result_path(name, method, options.cache).exists()
    )
    by_model = table.set_index("method").groupby("model", sort=False)
    ratio = pd.DataFrame(ratios(*each) for each in by_model).set_index("model")
    for each in (table.drop(columns="total"), ratio.reset_index(), targets(ratio, table)):
        print(runs.markdown(each), end="\n\n")


if __name__ == "__main__":
    main()
