"""Estimators on a regression with 1,000 parameters and on one with a million observations.

python benchmarks/evidence_large.py [--methods importance bridge]

Bridge sampling gets 4 x 1000 exact draws. Memory is the peak of the whole process so far.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from evidence_models import regression
from evidence_runs import markdown

import bayescheck as bc

SIZES = {"1,000 parameters": (999, 2000), "a million observations": (3, 10**6)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", default=["importance", "bridge"])
    rows = []
    for name, size in SIZES.items():
        spec = regression(*size)
        model = spec.build()
        for method in parser.parse_args().methods:
            fit = bc.exact(model).sample(4000, random_seed=0) if method == "bridge" else None
            started = time.perf_counter()
            result = bc.evidence(model, fit, method=method, random_seed=0)
            seconds, off = time.perf_counter() - started, result.log_z - spec.log_z
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            met = np.abs(off) < 0.1 and result.reliable and peak < 2
            rows.append((name, method, off, result.error, result.reliable, seconds, peak, met))
    columns = ["model", "method", "off by", "error", "reliable", "seconds", "GB"]
    print(markdown(pd.DataFrame(rows, columns=[*columns, "within 0.1, reliable, under 2 GB"])))


if __name__ == "__main__":
    main()
