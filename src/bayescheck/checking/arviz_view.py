"""ArviZ's diagnostics, which stand beside the comparison but do not decide the verdict."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayescheck.checking.autocorrelation import SHORTEST_CHAIN
from bayescheck.checking.messages import listed
from bayescheck.core.arrays import Array
from bayescheck.core.findings import Finding
from bayescheck.model.density import Density
from bayescheck.samplers.own_fit import other_observations

COLUMNS = ["r_hat", "ess_bulk", "ess_tail", "mcse_mean"]
HIGHEST_R_HAT = 1.01
FEWEST_ESS = 400


def diagnostics(values: Mapping[str, Array]) -> pd.DataFrame:
    """R-hat, ESS and MCSE of each of {label: (chain, draw)}; NaN where ArviZ has none."""
    table = pd.DataFrame(np.nan, pd.Index(list(values), name="parameter"), COLUMNS)
    usable = [k for k, v in values.items() if v.shape[1] >= SHORTEST_CHAIN and np.ptp(v) > 0]
    if usable:
        stacked = np.array([values[label] for label in usable])
        # Chains that are each constant make ArviZ divide by zero.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            columns = [
                array_stats.rhat(stacked) if stacked.shape[1] > 1 else np.full(len(usable), np.nan),
                array_stats.ess(stacked),
                array_stats.ess(stacked, method="tail", prob=(0.05, 0.95)),
                array_stats.mcse(stacked),
            ]
        table.loc[usable] = np.transpose(columns)
    return table


def divergences(fit: Any) -> int | None:
    """None if the sampler does not count them."""
    if "sample_stats" in fit.children and "diverging" in fit["sample_stats"]:
        return int(fit["sample_stats"]["diverging"].sum())
    return None


def warnings_on(fit: Any, table: pd.DataFrame) -> Iterator[Finding]:
    if count := divergences(fit):
        yield Finding(
            "warning",
            f"The sampler reported {count:,} divergent {'step' if count == 1 else 'steps'}.",
            "Raise target_accept, or reparametrise.",
            "Part of the posterior is too curved for its step size.",
        )
    if len(high := table.r_hat[table.r_hat > HIGHEST_R_HAT].sort_values(ascending=False)):
        message = f"R-hat is above {HIGHEST_R_HAT}, and up to {high.iloc[0]:.3f}, for "
        remedy = "Run the chains for longer."
        yield Finding("warning", f"{message}{listed(list(high.index))}.", remedy, "", high.index[0])
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    if len(low := ess[ess < FEWEST_ESS].sort_values()):
        message = f"ArviZ's ESS is under {FEWEST_ESS}, and down to {low.iloc[0]:.0f}, for "
        remedy = "Draw more."
        yield Finding("warning", f"{message}{listed(list(low.index))}.", remedy, "", low.index[0])


def other_data(density: Density, fit: Any) -> Iterator[Finding]:
    """A warning if the observations stored with a fit are not the model's."""
    for name in other_observations(density, fit):
        yield Finding(
            "warning",
            f"The fit's observations of {name} are not the model's.",
            "Sample again, or restore the data.",
            "It was made with other data, perhaps before a `pm.set_data`.",
            name,
        )
