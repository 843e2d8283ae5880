"""One repeat of `calibrate`: simulate a data set, run the sampler, and judge its draws."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm

from bayescheck.checking.check import check_fits, evidence_of
from bayescheck.core.arrays import Array
from bayescheck.core.journal import Row
from bayescheck.core.seeds import child_seed
from bayescheck.core.signatures import signature_of
from bayescheck.inference.analysis import Analysis, Options
from bayescheck.model.density import Density
from bayescheck.model.edits import with_observed_data
from bayescheck.samplers.draws import constrained_draws, open_fit
from bayescheck.samplers.sample import draw
from bayescheck.solver.exact import ExactPosterior
from bayescheck.solver.prior import prior_draws

type Sampler = str | Callable[..., Any]

LIKELIHOOD = "log likelihood"
_local = threading.local()


@dataclass(frozen=True, eq=False)
class Repeat:
    """`density` holds the observed variable `name` in the pm.Data `containers[name]`."""

    density: Density
    containers: Mapping[str, str]
    sampler: Sampler
    sampler_options: Mapping[str, Any]
    options: Options
    alpha: float
    evidence: bool

    def __call__(self, job: tuple[None, int]) -> Row:
        rng = np.random.default_rng(job[1])
        truth, data = self.simulate(rng)
        true = (value for each in self.density.constrain(truth).values() for value in each.flat)
        labels = self.density.labels.free
        row: Row = {f"{k}_true": value.item() for k, value in zip(labels, true, strict=True)}
        row["seed"] = seed = child_seed(rng)
        try:
            density = self.density.with_data(data)
            fit = open_fit(self._sample(density, data, seed))
            row |= _ranks(density, truth, fit, rng)
            exact = Analysis(density, self.options, seed).exact
            row |= self._judge(density, fit, exact, rng) if exact else {"verdict": "inconclusive"}
        except Exception as error:
            # Recorded here, and not by the executor, so that the row keeps the true values.
            row["problem"] = f"{type(error).__name__}: {error}"
        return row

    def simulate(self, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
        """A point drawn from the prior, and new values for the containers."""
        truth = prior_draws(self.density, 1, rng)
        data: dict[str, Array] = {}
        # In turn, because one observed variable may depend on another.
        for name, container in self.containers.items():
            data[container] = self.density.with_data(data).simulate(truth, rng)[name][0]
        return truth, data

    def _sample(self, density: Density, data: Mapping[str, Array], seed: int) -> Any:
        if isinstance(self.sampler, str):
            # Native code costs NUTS a second to compile, which many repeats soon repay.
            native = {"compiled": True} if self.sampler == "nuts" else {}
            options = {**native, **self.sampler_options}
            return draw(density, self.sampler, random_seed=seed, progressbar=False, **options)
        model = self._own_model()
        pm.set_data(self.density.data | dict(data), model=model)
        if _takes_keyword(self.sampler, "random_seed"):
            return self.sampler(model, random_seed=seed, **self.sampler_options)
        return self.sampler(model, seed, **self.sampler_options)

    def _own_model(self) -> pm.Model:
        """One copy for each thread, so that what a sampler compiles for it is compiled once."""
        models = vars(_local).setdefault("models", WeakKeyDictionary())
        if self not in models:
            models[self] = with_observed_data(self.density.model)[0]
        return models[self]

    def _judge(
        self, density: Density, fit: Any, exact: ExactPosterior, rng: np.random.Generator
    ) -> Row:
        fits = {"sampler": fit}
        found = check_fits(density, fits, exact, alpha=self.alpha, random_seed=rng)
        reasons = [each for each in found.findings if each.severity == "problem"]
        row: Row = {"verdict": found.verdict, "exact": True}
        row["error_in_sds"] = float(found.samplers["error"].iloc[0])
        if found.verdict != "pass" and reasons:
            row |= {"quantity": reasons[0].quantity, "finding": str(reasons[0])}
        if self.evidence:
            potentials = self.options.potentials
            for one in evidence_of(density, fits, potentials=potentials, random_seed=rng)[
                0
            ].values():
                error = float(np.hypot(one.error, exact.evidence.error))
                row |= {
                    "log_z_exact": float(exact.evidence.log_z),
                    "log_z": float(one.log_z),
                    "error": error,
                    "reliable": bool(one.reliable),
                }
        return row


def _takes_keyword(function: Callable[..., Any], name: str) -> bool:
    parameter = signature_of(function).parameters.get(name)
    return parameter is not None and parameter.kind is not parameter.POSITIONAL_ONLY


def _ranks(density: Density, truth: Array, fit: Any, rng: np.random.Generator) -> Row:
    """The share of draws below each true value, which is uniform if the sampler is right.

    The log likelihood is ranked too: the parameters' ranks pass a sampler that ignores the data.
    """
    values = {
        name: each.reshape(-1, *each.shape[2:])
        for name, each in constrained_draws(density, fit).items()
    }
    points = density.unconstrain(values)
    points = np.vstack([truth, points[np.isfinite(points).all(axis=1)]])
    quantities = density.labels.split(density.constrain(points))
    quantities[LIKELIHOOD] = density.log_likelihood(points)
    return {
        f"{label}_rank": float(
            (np.sum(each < each[0]) + rng.uniform() * np.sum(each == each[0])) / each.size
        )
        for label, each in quantities.items()
    }
