"""ArviZ's leave-one-out comparison, to stand beside the Bayes factors."""

import warnings
from collections.abc import Mapping

import arviz as az
import pandas as pd
import xarray as xr

from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import Finding
from bayescheck.inference.analysis import Analysis
from bayescheck.model.datatree import to_datatree
from bayescheck.model.facts import pointwise_log_likelihood

DRAWS = 4000


def loo_table(analyses: Mapping[str, Analysis], findings: list[Finding]) -> pd.DataFrame:
    """`az.compare` of the models. ArviZ's doubts are added to `findings`."""
    scores = {}
    with warnings.catch_warnings():
        # Its warnings about Pareto k become findings.
        warnings.simplefilter("ignore")
        for name, analysis in analyses.items():
            scores[name] = az.loo(_with_log_likelihood(name, analysis), pointwise=True)
            if scores[name].warning:
                findings.append(
                    Finding(
                        "warning",
                        f"{name!r}: LOO is unreliable (largest Pareto k "
                        f"{float(scores[name].pareto_k.max()):.2f}).",
                        "The Bayes factors do not depend on it.",
                    )
                )
        try:
            return az.compare(scores, round_to="none")
        except ValueError as error:
            raise BayescheckError(
                f"LOO cannot compare the models ({error}). Leave out `loo`."
            ) from error


def _with_log_likelihood(name: str, analysis: Analysis) -> xr.DataTree:
    density = analysis.density
    roles = analysis.options.potentials or {}
    if not density.observed or "likelihood" in roles.values() or not density.size:
        raise BayescheckError(
            f"LOO needs parameters, and a likelihood made of observed variables alone, which "
            f"{name!r} does not have. Leave out `loo`."
        )
    points = analysis.points(DRAWS, analysis.rng("loo"))
    fit = to_datatree(density, points)
    terms = pointwise_log_likelihood(density, points.reshape(-1, density.size))
    by_draw = terms.reshape(*points.shape[:2], -1)
    fit["log_likelihood"] = xr.Dataset({"all": (("chain", "draw", "observation"), by_draw)})
    return fit
