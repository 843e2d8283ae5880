"""ArviZ's plots, one panel to a figure, under labels that stay text."""

from typing import Any

import arviz as az
import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.ticker import MaxNLocator

from bayescheck.core.arrays import Array
from bayescheck.reporting.plots.style import plain

FEW_OBSERVATIONS = 25
WIDEST_ROOTOGRAM = 60
FEWEST_RANKS, MOST_RANKS = 20, 1000
_BOLD_OBSERVATIONS = {"prediction_markers": False, "observed_markers": {"size": 45}}


def trace(label: str, draws: Array, diverging: Array | None) -> Any:
    """`draws` and `diverging` have shape (chain, draw)."""
    groups = {"posterior": {"x": draws}}
    if diverging is not None:
        groups["sample_stats"] = {"diverging": diverging}
    plot = az.plot_trace(
        az.from_dict(groups), backend="matplotlib", visuals={"trace": {"width": 0.5, "alpha": 0.8}}
    )
    return _labelled(plot, f"Trace of {plain(label)}", "draw", "")


def rank(label: str, draws: Array) -> Any:
    # Unthinned, ArviZ's test flags healthy chains for their autocorrelation.
    step = int(np.ceil(np.fmin(draws.size / az.ess(draws), draws.shape[1] / FEWEST_RANKS)))
    step = max(step, draws.shape[1] // MOST_RANKS)  # Its test takes time quadratic in them.
    plot = az.plot_rank(az.from_dict({"posterior": {"x": draws[:, ::step]}}), backend="matplotlib")
    return _labelled(plot, f"Ranks of {plain(label)}, by chain", "fractional rank", "")


def predictive(name: str, observed: Array, simulated: Array) -> tuple[Any, str]:
    """The plot that suits the data, and how to read it. `simulated` is (draw, observation)."""
    tree = xr.DataTree.from_dict(
        {
            "observed_data": xr.Dataset({"x": ("row", observed)}),
            "posterior_predictive": xr.Dataset({"x": (("chain", "draw", "row"), simulated[None])}),
        }
    )
    tree = tree.map_over_datasets(_numbered)
    title, shared = f"Posterior predictive of {plain(name)}", {"backend": "matplotlib"}
    if observed.size <= FEW_OBSERVATIONS:
        plot = az.plot_ppc_interval(
            tree, ci_probs=(0.5, 0.9), ci_kind="eti", visuals=_BOLD_OBSERVATIONS, **shared
        )
        reading = "black dots are observations, and bars hold 50% and 90% of the predictions"
        return _whole_ticks(_labelled(plot, title, "observation", plain(name))), reading
    if observed.dtype.kind in "iub" and np.ptp([*observed, *simulated.flat]) < WIDEST_ROOTOGRAM:
        plot = az.plot_ppc_rootogram(tree, yscale="linear", visuals={"grid": False}, **shared)
        reading = "black dots count each observed value, and blue marks are the predicted counts"
        return _whole_ticks(_labelled(plot, title, plain(name), "frequency")), reading
    plot = az.plot_ppc_dist(tree, kind="ecdf", num_samples=min(40, len(simulated)), **shared)
    reading = "the black line is the observations' ECDF, and each blue one a simulated data set's"
    axes = _labelled(plot, title, plain(name), "share below")
    # One wild simulation would squeeze all else into a line.
    reach = np.ptp(observed) / 2 or 1
    low, high = axes.get_xlim()
    axes.set_xlim(max(low, observed.min() - reach), min(high, observed.max() + reach))
    return axes, reading


def _numbered(group: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: np.arange(size) for dim, size in group.sizes.items()})


def _whole_ticks(axes: Any) -> Any:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def _labelled(plot: Any, title: str, xlabel: str, ylabel: str) -> Any:
    axes = plot.viz["figure"].item().axes[0]
    axes.figure.set_size_inches(mpl.rcParams["figure.figsize"])
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
    return axes
