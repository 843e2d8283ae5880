"""Observations that a model cannot have produced."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import pymc as pm

from bayescheck.core.errors import BayescheckError
from bayescheck.expr.program import Program
from bayescheck.model.density import Density

PROBES = 32


@contextmanager
def whole_counts_only() -> Iterator[None]:
    """Refuses fractions given as `observed=` to a discrete distribution.

    PyMC truncates them while it registers the variable, so a finished model shows no trace.
    """
    register = pm.Model.register_rv

    def checked(model: Any, variable: Any, name: str, **options: Any) -> Any:
        if options.get("observed") is not None and np.dtype(variable.dtype).kind in "iub":
            _refuse_fractions(name, options["observed"])
        return register(model, variable, name, **options)

    with patch.object(pm.Model, "register_rv", checked):
        yield


def _refuse_fractions(name: str, observed: Any) -> None:
    values = observed.eval() if hasattr(observed, "owner") else observed
    values = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan).ravel()
    wrong = np.flatnonzero(np.isinf(values) | (np.floor(values) < values))
    if wrong.size:
        raise BayescheckError(
            f"{name!r} counts things, but its observation number {wrong[0] + 1} is "
            f"{values[wrong[0]]}, not a whole number. Correct the data, or choose a continuous "
            "distribution."
        )


@contextmanager
def naming_impossible_data(model: Any) -> Iterator[None]:
    """Adds to a refusal the observation that may be behind it, such as -1 goals.

    No search can prove an observation impossible, so this explains a refusal and never makes one.
    """
    try:
        yield
    except BayescheckError as refusal:
        if culprit := _impossible(Density.of(model)):
            raise BayescheckError(f"{culprit} {refusal}") from refusal
        raise


def _impossible(density: Density) -> str | None:
    points = density.starts(PROBES, np.random.default_rng(0))
    for name, observed in density.observed.items():
        with np.errstate(all="ignore"):
            (heights,) = Program(density.factor(name))(points)
        never = np.argwhere(np.atleast_1d(~(heights > -np.inf).any(axis=-1)))
        if len(never):
            value = np.atleast_1d(observed)[tuple(never[0])]
            return (
                f"Observation number {never[0][0] + 1} of {name!r} is {value}, which has no "
                "chance under any parameters tried. Check it, and the other data in its row."
            )
    return None
