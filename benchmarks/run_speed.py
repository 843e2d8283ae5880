"""`bayescheck run` on the two worked studies against a plain PyMC script on the same six models.

Each side runs as a new process with a full compile cache, so imports, compiling and plots count.

    python benchmarks/run_speed.py [--repeats 3]
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bayescheck.studies.model_file import WORKED_STUDIES, load

PLAIN_SCRIPT = """
import ast, sys
import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

def bernoulli(prior):
    with pm.Model() as model:
        if prior:
            theta = pm.Beta("theta", *prior)
        else:
            logit = pm.Normal("logit_theta", 0, np.sqrt(3))
            theta = pm.Deterministic("theta", pm.math.invlogit(logit))
        pm.Binomial("successes", n=10, p=theta, observed=7)
    return model

def goals(observed):
    with pm.Model() as model:
        pm.Poisson("goals", pm.Normal("theta", 2.5, 0.2), observed=observed)
    return model

if __name__ == "__main__":
    plt.switch_backend("agg")
    models = [bernoulli(prior) for prior in [(1, 1), (4, 2), None]]
    models += [goals(observed) for observed in ast.literal_eval(sys.argv[1])]
    for number, model in enumerate(models):
        fit = pm.sample(model=model, random_seed=1, progressbar=False)
        pm.sample_smc(model=model, random_seed=1, progressbar=False)
        az.plot_trace(fit).savefig(f"trace{number}.png")
        az.plot_rank(fit).savefig(f"rank{number}.png")
        plt.close("all")
"""


def timed(command, folder):
    """Seconds on the clock, and of processor time."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def medians(commands, repeats):
    """The commands take turns, after one run each that fills the compile cache."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "plain.py").write_text(PLAIN_SCRIPT)
        rounds = [[timed(each, folder) for each in commands.values()] for _ in range(repeats + 1)]
    return {
        name: [statistics.median(values) for values in zip(*times, strict=True)]
        for name, times in zip(commands, zip(*rounds[1:], strict=True), strict=True)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    scenarios = [list(map(int, each["goals"])) for each in load("goals").variants.values()]
    bayescheck = [sys.executable, "-m", "bayescheck"]
    commands = {
        "plain script": [sys.executable, "plain.py", str(scenarios)],
        "`bayescheck run`": [*bayescheck, "run", *WORKED_STUDIES, "--seed", "1"],
        "`bayescheck --help`": [*bayescheck, "--help"],
        "`bayescheck list`": [*bayescheck, "list"],
    }
    found = medians(commands, parser.parse_args().repeats)
    limits = [None, found["plain script"][0] / 2, 0.5, 0.5]
    print("| Command | Seconds | Processor seconds | Target | Met |\n|---|---|---|---|---|")
    for (name, (seconds, processor)), limit in zip(found.items(), limits, strict=True):
        target = f"{limit:.2f} s | {'yes' if seconds <= limit else 'no'}" if limit else " | "
        print(f"| {name} | {seconds:.2f} | {processor:.2f} | {target} |")
    ratio = found["`bayescheck run`"][0] / found["plain script"][0]
    print(f"\n`bayescheck run` takes {ratio:.2f} of the plain script's time; the target is 0.5.")


if __name__ == "__main__":
    main()
