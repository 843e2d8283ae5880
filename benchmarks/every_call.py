"""Every public call, first and repeated, then at ten times the rows, groups, draws or coefficients.

    python benchmarks/every_call.py [parts of the calls' names]

The model is a regression with varying intercepts. Each cell is a process of its own, and gives
seconds and peak megabytes. The command line's include its imports.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import bayescheck as bc

MODEL_FILE = """
import pymc as pm

def model(data, sd=1.0):
    x, group = data.filter(like="x").to_numpy(), data["group"].to_numpy()
    with pm.Model() as model:
        own = pm.Normal("own", 0, pm.HalfNormal("spread"), shape=len(set(group)))
        mean = pm.Normal("a") + own[group] + x @ pm.Normal("b", 0, sd, shape=x.shape[1])
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("seen", data["y"]))
    return model
"""


@dataclass(frozen=True)
class Job:
    folder: Path
    rows: int = 1000
    groups: int = 12
    draws: int = 1000
    coefficients: int = 3

    @cached_property
    def table(self):
        rng, group = np.random.default_rng(0), np.arange(self.rows) % self.groups
        x = rng.normal(size=(self.rows, self.coefficients))
        y = rng.normal(x[:, 1] + rng.normal(0, 0.5, self.groups)[group])
        return pd.DataFrame(x).add_prefix("x").assign(group=group, y=y)

    def build(self, sd=1.0):
        exec(MODEL_FILE, names := {})
        return names["model"](self.table, sd)

    @cached_property
    def model(self):
        return self.build()

    @cached_property
    def fit(self):
        return bc.exact(self.build()).sample(self.draws, chains=4, random_seed=0)

    @cached_property
    def check(self):
        return bc.check(self.model, self.fit)

    def command(self, name, *options):
        file, data = self.folder / "varying.py", self.folder / "data.csv"
        file.write_text(MODEL_FILE)
        self.table.to_csv(data, index=False)
        command = [sys.executable, "-m", "bayescheck", name, file, "--data", data, *options]
        assert subprocess.run(command, capture_output=True, check=False).returncode in (0, 3)


def sample(method, share=1):
    return lambda job: bc.sample(job.model, method, draws=job.draws // share, random_seed=0)


def evidence(method):
    return lambda job: bc.evidence(job.model, method=method, random_seed=0)


# Each call, and what is made for it beforehand.
CALLS = {
    "exact": (lambda job: bc.exact(job.model).evidence, ""),
    "exact, summary": (lambda job: bc.exact(job.model).summary(), ""),
    "exact, draws": (lambda job: bc.exact(job.model).sample(job.draws, chains=4), ""),
    "sample, nuts": (sample("nuts"), ""),
    "sample, smc": (sample("smc", 4), ""),
    "evidence": (evidence("auto"), ""),
    "evidence, importance": (evidence("importance"), ""),
    "evidence, bridge": (lambda job: bc.evidence(job.model, job.fit, "bridge"), "fit"),
    "check": (lambda job: bc.check(job.model, job.fit), "fit"),
    "report": (lambda job: bc.report(job.check, job.folder / "report.html"), "check"),
    "compare": (lambda job: bc.compare({"one": job.model, "two": job.build(2.0)}), ""),
    "bayes_factor": (lambda job: bc.bayes_factor(job.model, null={"b[0]": 0}), ""),
    "sensitivity of 3": (lambda job: bc.sensitivity(job.build, {"sd": [1, 2, 3]}), ""),
    "each of 3": (
        lambda job: bc.each(job.model, [{"seen": job.table.y + k} for k in range(3)]),
        "",
    ),
    "calibrate of 3": (
        lambda job: bc.calibrate(job.model, repeats=3, draws=200, tune=200, random_seed=0),
        "",
    ),
    "bayescheck evidence": (lambda job: job.command("evidence"), ""),
    "bayescheck run": (lambda job: job.command("run", "--seed=1", "--out", job.folder), ""),
}
TAKE_DRAWS = ("exact, draws", "sample, nuts", "sample, smc", "evidence, bridge", "check", "report")
AXES = ("rows", "groups", "draws", "coefficients")


def timed(name, job, times, seconds):
    call, needed = CALLS[name]
    getattr(job, needed or "table"), job.model
    for turn in range(times):
        start = time.perf_counter()
        call(job)
        seconds[turn] = time.perf_counter() - start


def cell(name, job, times=1):
    seconds = multiprocessing.Array("d", [np.nan] * times)
    if not (child := os.fork()):
        try:
            timed(name, job, times, seconds)
        except Exception:
            traceback.print_exc()
        os._exit(0)
    megabytes = os.wait4(child, 0)[2].ru_maxrss / 1024
    return ", ".join(f"{each:.2g}" for each in seconds[:]) + f" ({megabytes:.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("calls", nargs="*", default=[""])
    wanted = parser.parse_args().calls
    warnings.simplefilter("ignore")
    _ = bc.report, bc.calibrate, bc.each  # The forks inherit these imports.
    print("| Call | First, repeated | " + " | ".join(f"{each} x 10" for each in AXES) + " |")
    print("|---" * (2 + len(AXES)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder))
        for name in (each for each in CALLS if any(part in each for part in wanted)):
            cells = [cell(name, job, times=2)]
            for axis in AXES:
                larger = replace(job, **{axis: 10 * getattr(job, axis)})
                cells.append(cell(name, larger) if axis != "draws" or name in TAKE_DRAWS else "")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
