"""`exact` against a default `pm.sample`, each in a new process, with compiling and late imports.

Each side runs twice, on the model built anew: first with an empty compile cache, then with a full
one and everything loaded, which is the peer's best case.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from applied_models import MODELS
from scipy import special

import bayescheck as bc

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
import catalogue
import hierarchies  # noqa: F401  (adds its models to the catalogue)

PATIENCE = 25.0
RNG = np.random.default_rng(0)


def million(kind):
    x = RNG.normal(size=10**6)
    if kind == "logistic":
        pm.Bernoulli("y", logit_p=pm.Normal("b") * x, observed=RNG.random(10**6) < special.expit(x))
    else:
        pm.StudentT("y", 4, mu=pm.Normal("mu"), observed=x)


def mixed(groups, rows, link):
    group, x = RNG.integers(groups, size=rows), RNG.normal(size=rows)
    truth = 1 + RNG.normal(0, 0.4, groups)[group]
    a = pm.Normal("mu", 0, 3) + pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
    if link == "log":
        pm.Poisson("y", pt.exp(a[group]), observed=RNG.poisson(np.exp(truth)))
    else:
        mean = a[group] + pm.Normal("b", 0, 3) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=RNG.normal(truth - 0.6 * x, 0.7))


def crossed():
    row, column = RNG.integers(150, size=1000), RNG.integers(50, size=1000)
    y = RNG.normal(0, 0.6, 150)[row] + RNG.normal(0, 0.6, 50)[column] + RNG.normal(size=1000)
    a = pm.Normal("a", 0, pm.HalfNormal("rows"), shape=150)
    pm.Normal(
        "y", a[row] + pm.Normal("b", 0, pm.HalfNormal("columns"), shape=50)[column], observed=y
    )


def state():
    start = pm.Normal.dist(0, 2)
    x = pm.AR(
        "x", pm.Uniform("rho", -1, 1, shape=1), pm.HalfNormal("s"), init_dist=start, shape=200
    )
    pm.Normal("y", x, 0.5, observed=np.sin(np.arange(200) / 5) + RNG.normal(0, 0.6, 200))


def outliers():
    y = RNG.normal(1, np.where(RNG.random(200) < 0.1, 5, 0.7))
    wild = pm.Bernoulli("wild", 0.1, shape=200)
    pm.Normal("y", pm.Normal("mu", 0, 5), pt.switch(wild, 5, pm.HalfNormal("sigma")), observed=y)


OWN = {
    "a million rows, logistic": lambda: million("logistic"),
    "a million rows, Student-t": lambda: million("t"),
    "crossed effects, 200": crossed,
    "AR state, 200": state,
    "Poisson groups, 200": lambda: mixed(200, 1000, "log"),
    "outlier mixture, 200": outliers,
    "varying intercepts, 85": lambda: mixed(85, 900, "identity"),
    **{
        f"{name} groups, {groups}": lambda groups=groups, link=link: mixed(
            groups, 10 * groups, link
        )
        for name, link in (("Normal", "identity"), ("Poisson", "log"))
        for groups in (100, 1000)
    },
}
# The most time allowed, as a multiple of `pm.sample`'s. None: timed for the scaling alone.
TARGETS = {
    **dict.fromkeys(
        ["coin_flat", "sleep_effect", "bioassay", "kid_iq", "gp_regression", "rosenbrock",
         "kinks_from_data", "probit_ld50", "weibull_survival", "tobit", "garch", "learning_by_scan",
         "nested_submodels", "custom_shifted_times", "coal_mining"], 0.5),
    **dict.fromkeys(
        ["a million rows, logistic", "a million rows, Student-t", "eight_schools_centred",
         "eight_schools_non_centred", "hierarchical_normal_free", "conjugate_regression_large",
         "crossed effects, 200", "AR state, 200", "Poisson groups, 200",
         "outlier mixture, 200"], 1),
    "turtles_clutches": 3,
    "varying intercepts, 85": 3,
    **{f"{name} groups, {count}": None for name in ("Normal", "Poisson") for count in (100, 1000)},
}  # fmt: skip


def built(name):
    RNG.bit_generator.state = np.random.PCG64(0).state
    if name in MODELS:
        return MODELS[name](), catalogue.Known()
    if name in OWN:
        with pm.Model() as model:
            OWN[name]()
        return model, catalogue.Known()
    return catalogue.built(name)


def measure(name, side):
    model, known = built(name)
    start = time.perf_counter()
    if side == "sample":
        pm.sample(model=model, progressbar=False, random_seed=0)
        return {"seconds": time.perf_counter() - start}
    posterior = bc.exact(model, **known.options)
    evidence = (
        None
        if set(posterior.density.improper) - set(known.options.get("improper", ()))
        else posterior.evidence
    )
    solved = time.perf_counter()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    for label in posterior.labels:
        with suppress(bc.NoExactAnswer):  # A mean may not exist.
            posterior[label].ppf(0.5), posterior[label].mean()
    posterior.sample(4000, random_seed=0)
    return {
        "seconds": solved - start,
        "rest": time.perf_counter() - solved,
        "megabytes": megabytes,
        "error": f"{evidence.error:.0e}" if evidence else "",
    }


def in_a_new_process(name, side):
    """The first run and the second. One that is stopped gives PATIENCE as a lower bound."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        command = [sys.executable, __file__, "--measure", name, side]
        try:
            output = subprocess.check_output(
                command, env=environment, stderr=subprocess.DEVNULL, timeout=2 * PATIENCE + 5
            )
        except subprocess.TimeoutExpired:
            return [{"seconds": PATIENCE}] * 2
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="parts of the names of the models to time")
    parser.add_argument("--alone", action="store_true", help="leave `pm.sample` out")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps([measure(*options.measure) for _ in range(2)]))
        return
    print("| Model | `exact`, s | `pm.sample`, s | Ratio | Target | "
          "Stated error | Marginals and draws / evidence | MB |\n" + "|---" * 8 + "|")  # fmt: skip
    for name, target in TARGETS.items():
        if options.models and not any(part in name for part in options.models):
            continue
        ours = in_a_new_process(name, "exact")
        peers = [] if options.alone or not target else in_a_new_process(name, "sample")
        ratios = [a["seconds"] / b["seconds"] for a, b in zip(ours, peers, strict=False)]
        cells = [
            name,
            *(", ".join(f"{each['seconds']:.2f}" for each in side) for side in (ours, peers)),
            ", ".join(f"{each:.2f}" for each in ratios),
            str(target or ""),
            ours[0]["error"],
            ", ".join(f"{each['rest'] / each['seconds']:.1f}" for each in ours),
            f"{ours[0]['megabytes']:.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
