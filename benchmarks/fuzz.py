"""Random graphs, each translated and held against PyMC at prior draws and at extreme points.

A disagreement is no wrong answer, since `exact` would leave that part to PyTensor. It shows a
translation to mend.
"""

import argparse
import logging
import sys
import warnings
from collections import Counter
from pathlib import Path

import pytensor

import bayescheck as bc
from bayescheck.model.density import Density
from bayescheck.model.witness import Mistranslated

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from differential import assert_witness_agrees
from random_graphs import random_model


def outcome(seed):
    try:
        density = Density.of(random_model(seed))
        assert_witness_agrees(density)
    except Mistranslated as fault:
        print(f"seed {seed}: disagrees on {fault.names}", flush=True)
        return "disagree"
    except bc.BayescheckError as refusal:
        print(f"seed {seed}: {refusal}", flush=True)
        return "refused"
    return "compiled" if density.lower.is_compiled(density.graphs.logps["y"]) else "agree"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()  # PyTensor reports each of its own rewrites that fails.
    pytensor.config.mode = "FAST_COMPILE"  # So few points are not worth compiling.
    print(dict(Counter(map(outcome, range(options.first, options.first + options.graphs)))))


if __name__ == "__main__":
    main()
