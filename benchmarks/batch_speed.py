"""The speed targets of `each`, `calibrate` and `sensitivity`, as a Markdown table.

python benchmarks/batch_speed.py [--segments 5000] [--repeats 100] [--settings 50] [--loops 3]
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np
import pymc as pm

import bayescheck as bc

MATCHES = np.repeat(np.arange(9), [50, 97, 130, 91, 48, 22, 8, 4, 2])


def conversion(conjugate):
    with pm.Model() as model:
        theta = pm.Beta("theta", 2, 20) if conjugate else pm.LogitNormal("theta", -2, 1)
        pm.Bernoulli("y", theta, observed=pm.Data("converted", [0, 1]))
    return model


def bernoulli(observed=7):
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("theta", 4, 2), observed=observed)
    return model


def logit_normal(observed=7):
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.LogitNormal("theta", 0, 3**0.5), observed=observed)
    return model


def goals(observed=MATCHES, sd=0.2):
    with pm.Model() as model:
        pm.Poisson("y", pm.Normal("theta", 2.5, sd), observed=observed)
    return model


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def seconds_of_pm_sample(build, loops):
    """The median time to rebuild the model with new data and sample it, with a full cache."""

    def once(data, seed):
        return pm.sample(model=build(data), random_seed=seed, quiet=True)

    simulated = pm.draw(build()["y"], loops + 1, random_seed=1)
    times = [timed(partial(once, data, seed))[0] for seed, data in enumerate(simulated)]
    return statistics.median(times[1:])


def report(what, target, measured, met):
    print(f"| {what} | {target} | {measured} | {'yes' if met else 'NO'} |", flush=True)


def time_each(count):
    rng = np.random.default_rng(1)
    lengths = rng.integers(1, 1000, count)
    segments = {key: {"converted": rng.binomial(1, 0.1, size)} for key, size in enumerate(lengths)}
    for name, conjugate, limit in [("conjugate", True, 10), ("quadrature", False, 60)]:
        seconds, batch = timed(partial(bc.each, conversion(conjugate), segments, progressbar=False))
        assert batch.table["reliable"].all()
        limit *= count / 5000
        what = f"`each`, {count:,} segments, {name}"
        report(what, f"under {limit:g} s", f"{seconds:.2f} s", seconds < limit)


def time_calibrate(build, repeats, baseline):
    for sampler in ("nuts", "smc"):
        run = partial(bc.calibrate, repeats=repeats, random_seed=1, progressbar=False)
        seconds, result = timed(partial(run, build(), sampler))
        ratio = baseline / (seconds / repeats)
        report(
            f"`calibrate`, {build.__name__}, {sampler}, {repeats} repeats ({result.verdict})",
            "5 times faster than a `pm.sample` loop",
            f"{ratio:.1f} times ({seconds / repeats:.3f} s against {baseline:.2f} s a data set)",
            ratio >= 5,
        )


def time_sensitivity(count, baseline):
    grid = {"sd": np.geomspace(0.02, 1, count)}
    for name, options in [("", {}), (" with a Bayes factor", {"null": {"theta": 2.5}})]:
        seconds, result = timed(partial(bc.sensitivity, goals, grid, progressbar=False, **options))
        assert result.reliable
        limit = 2 * baseline * count / 50
        what = f"`sensitivity`, goals, {count} settings{name}"
        report(
            what,
            f"two `pm.sample` calls per 50: {limit:.2f} s",
            f"{seconds:.2f} s",
            seconds <= limit,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"segments": 5000, "repeats": 100, "settings": 50, "loops": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    builds = (bernoulli, logit_normal, goals)
    baselines = {build: seconds_of_pm_sample(build, options.loops) for build in builds}
    print("| What | Target | Measured, compiling included | Met |\n|---|---|---|---|")
    time_each(options.segments)
    time_sensitivity(options.settings, baselines[goals])
    for build in builds:
        time_calibrate(build, options.repeats, baselines[build])


if __name__ == "__main__":
    main()
