"""Do the error bars hold? Runs of bridge, importance and smc against known answers.

It shares its runs with `evidence.py`, and makes those that are missing.
"""

import argparse
import sys
from itertools import product

import evidence_runs as runs
import pandas as pd
from evidence_models import case


def summary(group):
    trusted = group[group.reliable]
    return pd.Series(
        {
            "runs": len(group),
            "reliable": len(trusted),
            "within 2 errors": (trusted.z <= 2).sum(),
            "largest z": trusted.z.max(),
            "median error": group.error.median(),
        },
        dtype=object,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    runs.add_options(parser, ("bridge", "importance", "smc"))
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=60, help="for each method and model")
    options = parser.parse_args()
    rows = []
    for name, method in product(options.models, options.methods):
        print(name, method, file=sys.stderr)
        runs.measure(name, method, options.seeds, options.seconds, options.cache, timed=False)
        for row in runs.saved(name, method, options.cache)["rows"]:
            z = abs(row["log_z"] - case(name).log_z) / row["error"]
            rows.append({"model": name, "method": method, "kind": case(name).kind, "z": z, **row})
    table = pd.DataFrame(rows)
    for keys in (["model", "method"], ["method"]):
        print(
            runs.markdown(table.groupby(keys, sort=False).apply(summary).reset_index()), end="\n\n"
        )
    z = table.z[table.reliable]
    targets = [
        ("runs", ">=", 400, len(table)),
        (
            "reliable, multimodal aside",
            ">=",
            0.95,
            table.reliable[table.kind != "multimodal"].mean(),
        ),
        ("within 2 errors", ">=", 0.9, (z <= 2).mean()),
        ("within 2 errors", "<=", 0.99, (z <= 2).mean()),
        ("largest z", "<=", 5, z.max()),
    ]
    print(runs.markdown(pd.DataFrame(runs.against_target(*row) for row in targets)))


if __name__ == "__main__":
    main()
