"""Count the random models with known answers that `exact` solves, refuses and gets wrong."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import bayescheck as bc

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from random_models import random_model

OUTCOMES = ("solved", "with a moment withheld", "refused", "wrong")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    outcomes: Counter[str] = Counter()
    for seed in range(options.first, options.first + options.count):
        model, known = random_model(seed)
        try:
            posterior = bc.exact(model, progressbar=False)
            problems = known.faults(posterior)
            outcome = "solved" if not problems else "with a moment withheld"
            outcome = "wrong" if known.faults(posterior, may_withhold=True) else outcome
        except bc.NoExactAnswer as refusal:
            outcome, problems = "refused", [str(refusal)]
        outcomes[outcome] += 1
        for problem in problems:
            print(f"seed {seed}, {outcome}: {problem}", flush=True)
    print(", ".join(f"{outcomes[each]} {each}" for each in OUTCOMES))


if __name__ == "__main__":
    main()
