"""Bayes factors and posterior probabilities of several models of the same data."""

import math
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from bayescheck.comparison.averaging import averaged_draws
from bayescheck.comparison.loo import loo_table
from bayescheck.comparison.same_data import require_comparable
from bayescheck.comparison.wording import chance, favour
from bayescheck.core.digits import from_log
from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.executors import Failure, run_jobs
from bayescheck.core.findings import BayescheckWarning, Finding
from bayescheck.core.result import Outline, Result, jsonable, plots
from bayescheck.core.seeds import RandomSeed, child_seed, generator
from bayescheck.inference.analysis import Analysis, Options
from bayescheck.inference.rows import brief
from bayescheck.model.density import Density

LOO_CAPTION = (
    "Leave-one-out cross-validation (ArviZ). It answers another question: "
    "which fitted model would best predict a new observation?"
)


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """Models set against each other. `log_bf` is for each model against `reference`."""

    _table: pd.DataFrame
    reference: str | None
    evidences: Mapping[str, Evidence]
    findings: tuple[Finding, ...]
    _analyses: Mapping[str, Analysis]
    _loo: pd.DataFrame | None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model, in the order given. What rests on an unreliable estimate is NaN."""
        return self._table.copy()

    @property
    def loo(self) -> pd.DataFrame | None:
        """`az.compare`'s table, if `loo=True` asked for it."""
        return None if self._loo is None else self._loo.copy()

    @property
    def reliable(self) -> bool:
        return bool(self._table["reliable"].all())

    @property
    def best(self) -> str | None:
        """The most probable model, or None if any estimate is unreliable."""
        return self._table["probability"].idxmax() if self.reliable else None

    def sample(self, draws: int = 4000, *, random_seed: RandomSeed = None) -> xr.DataTree:
        """Model-averaged draws of the variables that all the models share.

        `sample_stats["model"]` names the model behind each draw.
        """
        if not self.reliable:
            raise BayescheckError(f"The models cannot be averaged. {self._headline()}")
        weights = self._table["probability"].to_numpy()
        return averaged_draws(self._analyses, weights, draws, generator(random_seed))

    def plot(self, var_names: str | Sequence[str] | None = None, ax: Any = None) -> Any:
        """The models' probabilities; given `var_names`, those posteriors side by side."""
        if var_names is not None:
            return self.plot_posteriors(var_names, ax)
        return plots("comparison").probabilities(self._table, ax)

    def plot_posteriors(self, var_names: str | Sequence[str] | None = None, ax: Any = None) -> Any:
        """Each parameter's posterior under every model that has it."""
        return plots("comparison").posteriors(self._analyses, var_names, ax)

    def outline(self) -> Outline:
        tables = {"Models": self._readable()}
        if self._loo is not None:
            shown = self._loo[["elpd", "se", "elpd_diff", "dse"]]
            tables[LOO_CAPTION] = shown.map("{:z.1f}".format)
        lines = []
        if self.reliable:
            prior = self._table["prior_probability"]
            odds = "equal prior odds" if prior.nunique() == 1 else "the prior odds given"
            largest = chance(self._table["probability"].max())
            lines.append(f"With {odds}, {self.best!r} has posterior probability {largest}.")
        return Outline(self._headline(), lines, tables, self.findings)

    def to_dict(self) -> dict[str, Any]:
        return jsonable(
            {
                "summary": self._headline(),
                "best": self.best,
                "reference": self.reference,
                "reliable": self.reliable,
                "table": self._table,
                "loo": self._loo,
                "findings": self.findings,
            }
        )

    def _headline(self) -> str:
        table = self._table
        if not self.reliable:
            names = ", ".join(map(repr, table.index[~table["reliable"]]))
            return f"UNRELIABLE: the evidence of {names} cannot be trusted, so no model is ranked."
        top = table.nlargest(2, "log_z")
        log_bf = top["log_z"].iloc[0] - top["log_z"].iloc[1]
        first, second = map(repr, top.index)
        return favour(first, second, log_bf, math.hypot(*top["error"]))

    def _readable(self) -> pd.DataFrame:
        rows = {}
        for name, row in self._table.iterrows():
            rows[name] = {"log evidence": brief(row["log_z"], row["error"])}
            if self.reliable:
                rows[name] |= {
                    "log Bayes factor": brief(row["log_bf"], row["log_bf_error"]),
                    f"Bayes factor against {self.reference}": from_log(row["log_bf"]),
                    "probability": chance(row["probability"]),
                }
            rows[name]["method"] = row["method"] + ("" if row["reliable"] else " (UNRELIABLE)")
        return pd.DataFrame.from_dict(rows, orient="index")


def compare(
    models: Mapping[str, Any],
    *,
    reference: str | None = None,
    prior: Mapping[str, float] | Sequence[float] | None = None,
    method: str = "auto",
    tol: float | None = None,
    improper: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    loo: bool = False,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Comparison:
    """Compare models of the same data by their evidence.

    Each value of `models` is a model, `(model, idata)`, or either followed by an `Evidence` that
    is already known. `prior` gives the models' prior odds, equal by default. Bayes factors are
    against `reference`, by default the model with the largest evidence. `loo=True` puts ArviZ's
    cross-validation beside them. The other options are those of `evidence`, for every model.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise BayescheckError("`compare` needs at least two models, as {name: model}.")
    if reference is not None and reference not in models:
        raise BayescheckError(f"`reference` is {reference!r}. Choose from {list(models)}.")
    odds = _prior_probabilities(prior, list(models))
    options, rng = Options(method, tol, improper, potentials), generator(random_seed)
    analyses, evidences = {}, {}
    for name, entry in models.items():
        density, idata, known = _unpack(name, entry)
        analyses[name] = Analysis(density, options.within(density), child_seed(rng), idata)
        if known is not None:
            evidences[name] = known
    densities = {name: each.density for name, each in analyses.items()}
    _require_known_names(options, densities)
    findings = require_comparable(densities, options)
    missing = {name: each for name, each in analyses.items() if name not in evidences}
    evidences |= _evidences(missing, executor, progressbar)
    evidences = {name: evidences[name] for name in models}
    for name, found in evidences.items():
        findings += [
            replace(each, message=f"{name!r}: {each.message}")
            for each in found.findings
            if each.severity != "note"
        ]
    table, reference = _table(evidences, odds, reference)
    cross_validation = loo_table(analyses, findings) if loo else None
    result = Comparison(
        table, reference, MappingProxyType(evidences), tuple(findings), analyses, cross_validation
    )
    if not result.reliable:
        warnings.warn(result.outline().headline, BayescheckWarning, stacklevel=2)
    return result


def _unpack(name: str, entry: Any) -> tuple[Density, Any, Evidence | None]:
    model, *rest = entry if isinstance(entry, tuple | list) and entry else (entry,)
    known = rest.pop() if rest and isinstance(rest[-1], Evidence) else None
    if model is None or isinstance(model, xr.DataTree | Evidence) or len(rest) > 1:
        raise BayescheckError(
            f"{name!r} is neither a PyMC model nor (model, idata). The model itself is needed: "
            "a fit does not hold its density, nor an Evidence its data."
        )
    return Density.of(model), rest[0] if rest else None, known


def _require_known_names(options: Options, densities: Mapping[str, Density]) -> None:
    potentials = {each for density in densities.values() for each in density.potentials}
    if unknown := set(options.potentials or ()) - potentials:
        raise BayescheckError(
            f"`potentials` names {sorted(unknown)}, but the models' Potentials are "
            f"{sorted(potentials)}. Use those names."
        )


def _prior_probabilities(prior: Any, names: list[str]) -> pd.Series:
    try:
        odds = pd.Series(1 if prior is None else prior, index=names, dtype=float)
        usable = np.isfinite(odds).all() and (odds >= 0).all() and odds.sum() > 0
    except TypeError, ValueError:
        usable = False
    if not usable or (prior is not None and np.size(pd.Series(prior)) != len(names)):
        raise BayescheckError(
            f"`prior` is {prior!r}. Give odds that are not negative for each of {names}."
        )
    return odds / odds.sum()


def _evidence(analysis: Analysis) -> Evidence | BayescheckError:
    try:
        return analysis.estimate(analysis.options.method)
    except BayescheckError as refusal:
        return refusal


def _evidences(
    analyses: Mapping[str, Analysis], executor: Executor | None, progressbar: bool
) -> dict[str, Any]:
    def stop_at_refusal(name: str, outcome: Evidence | BayescheckError | Failure) -> None:
        if isinstance(outcome, BayescheckError):
            raise type(outcome)(f"Model {name!r}: {outcome}") from None
        if isinstance(outcome, Failure):
            raise BayescheckError(f"Model {name!r} gave no evidence. {outcome.message}")

    return run_jobs(
        _evidence,
        analyses,
        executor=executor,
        description="Models",
        progressbar=progressbar,
        finished=stop_at_refusal,
    )


def _table(
    evidences: Mapping[str, Evidence], prior: pd.Series, reference: str | None
) -> tuple[pd.DataFrame, str | None]:
    found = pd.DataFrame(
        map(vars, evidences.values()), index=pd.Index(list(evidences), name="model")
    )
    log_z, error = found["log_z"].where(found["reliable"]), found["error"].where(found["reliable"])
    if reference is None and log_z.notna().any():
        reference = log_z.idxmax()
    log_bf = log_z - log_z.get(reference, np.nan)
    log_bf_error = np.hypot(error, error.get(reference, np.nan))
    with np.errstate(divide="ignore", invalid="ignore"):
        probability = softmax((log_z + np.log(prior)).to_numpy())
    slopes = np.diag(probability) - np.outer(probability, probability)
    table = found[["log_z", "error"]].assign(
        log_bf=log_bf,
        log_bf_error=log_bf_error * (found.index != reference),
        probability=probability,
        probability_error=np.sqrt(slopes**2 @ error.to_numpy() ** 2),
        prior_probability=prior,
        reliable=found["reliable"],
        method=found["method"],
    )
    return table, reference
