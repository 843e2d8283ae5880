"""An exact posterior's table, in the layout of `az.summary`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import extract, rcParams
from arviz_stats.base.stats_utils import round_num
from scipy import optimize

from bayescheck.core.digits import to_error
from bayescheck.core.errors import BayescheckError, NoExactAnswer
from bayescheck.core.moment_flaws import noted
from bayescheck.model.datatree import SAMPLE_DIMS, dataset

if TYPE_CHECKING:
    from bayescheck.solver.exact import ExactPosterior

OPTIONS = {
    "kind": ("all", "stats", "all_median", "stats_median"),
    "fmt": ("wide", "long", "xarray"),
    "ci_kind": ("eti", "hdi"),
}


def table(
    posterior: ExactPosterior,
    labels: list[str],
    ci_prob: float | None = None,
    ci_kind: str = "eti",
    medians: bool = False,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The numbers, and a note for each label that has an empty or inexact cell."""
    mass = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    quantiles = posterior.quantiles(labels, [(1 - mass) / 2, (1 + mass) / 2, 0.5])
    defined = np.flatnonzero(~np.isnan(quantiles[:, 2]))
    notes = {} if medians else posterior.moment_notes(labels)
    if medians:
        columns = {"median": quantiles[:, 2], "mad": np.full(len(labels), np.nan)}
        for row in defined:
            columns["mad"][row] = _median_deviation(posterior[labels[row]], quantiles[row, 2])
    else:
        moments = posterior.moment_array(labels, estimates=True)
        columns = {"mean": moments[:, 0], "sd": moments[:, 1]}
    for row in defined if ci_kind == "hdi" else ():
        quantiles[row, :2] = _shortest(posterior[labels[row]], mass)
    for place, end in enumerate(("lb", "ub")):
        columns[f"{ci_kind}{int(mass * 100)}_{end}"] = quantiles[:, place]
    if notes and any(moments[row, 2] > 0 for row, label in enumerate(labels) if label in notes):
        columns["mcse_mean"] = moments[:, 2]
    for row in np.flatnonzero(np.isnan(quantiles[:, 2])):
        try:
            posterior[labels[row]]
        except NoExactAnswer as refusal:
            notes[labels[row]] = str(refusal)
    return pd.DataFrame(columns, labels), notes


def _shortest(marginal: Any, mass: float) -> Any:
    low, high = 0.0, 1 - mass
    for _ in range(4):
        starts = np.linspace(low, high, 65)
        ends = marginal.ppf(np.array([starts, starts + mass]).clip(1e-14, 1 - 1e-14))
        best = int(np.argmin(ends[1] - ends[0]))
        low, high = starts[max(best - 1, 0)], starts[min(best + 1, 64)]
    return ends[:, best]


def _median_deviation(marginal: Any, median: float) -> float:
    def excess(reach: float) -> float:
        low = median - reach
        at_low = marginal.pmf(low) if hasattr(marginal, "atoms") else 0.0
        return marginal.cdf(median + reach) - marginal.cdf(low) + at_low - 0.5

    if excess(0) >= 0 or not np.isfinite(median):
        return 0.0
    widest = min(np.abs(marginal.ppf([0.2, 0.8]) - median).max(), 1e300)
    if excess(widest) < 0:
        return widest
    return optimize.brentq(excess, 0, widest, xtol=1e-300, rtol=1e-9, maxiter=5000)


def as_text(numbers: pd.DataFrame) -> pd.DataFrame:
    """Each row to a ten-thousandth of its interval, which is about the accuracy promised."""
    widths = (numbers.iloc[:, 3] - numbers.iloc[:, 2]).to_numpy() * 1e-3
    rows = [
        ["none" if np.isnan(value) else to_error(value, width) for value in row]
        for row, width in zip(numbers.to_numpy(), widths, strict=True)
    ]
    return pd.DataFrame(rows, numbers.index, numbers.columns)


def summary(
    posterior: ExactPosterior,
    var_names: str | list[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
    kind: str,
    fmt: str,
    ci_prob: float | None,
    ci_kind: str | None,
    round_to: int | str | None,
) -> Any:
    ci_kind = "eti" if kind.endswith("median") else ci_kind or rcParams["stats.ci_kind"]
    for option, value in (("kind", kind), ("fmt", fmt), ("ci_kind", ci_kind)):
        if value not in OPTIONS[option]:
            raise BayescheckError(f"`{option}` is one of {OPTIONS[option]}, and not {value!r}.")
    if ci_prob is not None and not 0 < ci_prob < 1:
        raise BayescheckError(f"`ci_prob` lies between 0 and 1; it cannot be {ci_prob}.")
    if not posterior.labels:
        return table(posterior, [], ci_prob, ci_kind)[0]
    rows = _chosen_rows(posterior, var_names, filter_vars, coords)
    order = np.concatenate([np.zeros(0, int), *(each.values.ravel() for each in rows.values())])
    labels = posterior.labels
    numbers, notes = table(
        posterior, [labels[row] for row in order], ci_prob, ci_kind, kind.endswith("median")
    )
    if round_to not in ("auto", "none", "None"):
        numbers = numbers.map(
            lambda x: round_num(x, rcParams["stats.round_to"] if round_to is None else round_to)
        )
    if fmt == "wide":
        return noted(numbers, notes)
    values = np.full((len(labels), numbers.shape[1]), np.nan)
    values[order] = numbers
    array = xr.DataArray(values, {"summary": numbers.columns}, ("row", "summary"))
    wide = rows.map(lambda each: array.isel(row=each)).transpose("summary", ...)
    if fmt == "long":
        wide = wide.to_dataframe().reset_index().set_index("summary").rename_axis(None)
    return noted(wide, notes)


def _chosen_rows(
    posterior: ExactPosterior, var_names: Any, filter_vars: Any, coords: Any
) -> xr.Dataset:
    """The place in `posterior.labels` of each scalar that ArviZ's own selection keeps."""
    density, arrays, start = posterior.density, {}, 0
    for name in density.labels.names:
        node = density.node(name)
        arrays[name] = start + np.arange(node.size).reshape(1, 1, *node.shape)
        start += node.size
    tree = xr.DataTree.from_dict({"posterior": dataset(density, arrays, SAMPLE_DIMS)})
    try:
        chosen = extract(
            tree,
            var_names=var_names,
            filter_vars=filter_vars,
            sample_dims=list(SAMPLE_DIMS),
            combined=False,
            keep_dataset=True,
        )
        return xr.Dataset(chosen.sel(coords or {}).isel(chain=0, draw=0, drop=True).data_vars)
    except KeyError as error:
        raise BayescheckError(f"The model has no such variable or coordinate: {error}.") from None
