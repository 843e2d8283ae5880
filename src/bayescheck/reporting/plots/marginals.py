"""An exact posterior: marginals beside their priors, and the contours of a pair."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage

from bayescheck.core.errors import BayescheckError, NoExactAnswer
from bayescheck.reporting.plots.style import COLOURS, MOST_PANELS, panels, plain, returned
from bayescheck.solver.exact import ExactPosterior

CONTOUR_DRAWS = 60_000
CONTOUR_MASSES = (0.99, 0.89, 0.5)
BINS = 120
MOST_ATOMS_LABELLED = 4


def plot(posterior: ExactPosterior, var_names: str | list[str] | None, ax: Any) -> Any:
    labels = posterior.density.labels.select(var_names)[:MOST_PANELS]
    if not labels:
        raise BayescheckError("The model has no parameters to plot.")
    pair = len(labels) == 2 and all(_has_density(posterior, label) for label in labels)
    if pair and isinstance(ax, Axes):
        return plot_pair(posterior, labels[0], labels[1], ax)
    axes = panels(len(labels) + (pair and (ax is None or np.size(ax) > 2)), ax)
    for label, each in zip(labels, axes, strict=False):
        _marginal(posterior, label, each)
    if axes[0].get_legend_handles_labels()[0]:
        axes[0].legend(frameon=False)
    if len(axes) > len(labels):
        plot_pair(posterior, labels[0], labels[1], axes[-1])
    return returned(axes)


def _has_density(posterior: ExactPosterior, label: str) -> bool:
    try:
        return not hasattr(posterior[label], "atoms")
    except NoExactAnswer:
        return False


def _marginal(posterior: ExactPosterior, label: str, ax: Axes) -> None:
    try:
        marginal = posterior[label]
    except NoExactAnswer as refusal:
        ax.text(0.5, 0.5, fill(plain(str(refusal)), 40), ha="center", va="center", size="small")
        ax.set(xlabel=plain(label), xticks=[], yticks=[])
        return
    try:
        prior = posterior.prior[label]
    except BayescheckError:
        prior = None  # It is improper or out of reach, and the posterior is worth seeing anyway.
    low, lower, upper, high = _finite_quantiles(marginal, [1e-4, 0.1, 0.9, 1 - 1e-4])
    low, high = max(low, lower - 3 * (upper - lower)), min(high, upper + 3 * (upper - lower))
    if marginal.discrete:
        x = np.unique(marginal.ppf(np.linspace(1e-4, 1 - 1e-4, 5000)))
        ax.vlines(x, 0, marginal.pmf(x), color=COLOURS[0], linewidth=2.5, label="posterior")
        if prior is not None and prior.discrete:
            ax.plot(x, prior.pmf(x), "o--", color=COLOURS[1], markersize=3, label="prior")
    else:
        if prior is not None:
            first, last = _finite_quantiles(prior, [0.002, 0.998])
            low, high = np.clip(
                [first, last], [1.5 * low - high / 2, high], [low, 1.5 * high - low / 2]
            )
        x = np.linspace(low, high, 400)
        height = np.nan_to_num(marginal.pdf(x), posinf=0.0)
        ax.fill_between(x, height, color=COLOURS[0], alpha=0.15, linewidth=0)
        ax.plot(x, height, color=COLOURS[0], label="posterior")
        if prior is not None and not prior.discrete:
            ax.plot(x, prior.pdf(x), "--", color=COLOURS[1], label="prior")
        if hasattr(marginal, "atoms"):
            _atoms(marginal, ax)
    ax.set(
        xlabel=plain(label),
        ylabel="probability" if marginal.discrete else "density",
        ylim=(0, None),
    )


def _finite_quantiles(marginal: Any, levels: list[float]) -> Any:
    """Those of the density alone, if it lies beside atoms: they may hold nearly all the mass."""
    return getattr(marginal, "rest", marginal).ppf(levels).clip(-1e290, 1e290)


def _atoms(marginal: Any, ax: Axes) -> None:
    """Lines whose heights, as shares of the panel's, are the atoms' probabilities."""
    atoms = marginal.atoms[np.isfinite(marginal.atoms)]
    chances, share_of_panel = marginal.pmf(atoms), ax.get_xaxis_transform()
    ax.vlines(atoms, 0, chances, color=COLOURS[0], linewidth=2.5, transform=share_of_panel)
    for place in np.argsort(-chances)[:MOST_ATOMS_LABELLED]:
        at = atoms[place], min(chances[place], 0.93)
        ax.text(*at, f" {chances[place]:.2g}", va="bottom", size="small", transform=share_of_panel)


def plot_pair(posterior: ExactPosterior, x: str, y: str, ax: Any) -> Axes:
    """The regions that hold 50%, 89% and 99% of the mass, from smoothed exact draws."""
    points = posterior.points(CONTOUR_DRAWS, np.random.default_rng(0))
    values = posterior.density.labels.values([x, y], points)
    draws = np.column_stack([values[x], values[y]])
    if not (np.abs(draws) < 1e150).all():
        raise BayescheckError(f"{x!r} or {y!r} is not finite at some draws. Plot each by itself.")
    [ax] = panels(1, ax)
    # Binned after whitening, a thin ridge is smoothed along its length and not across it.
    lower, centre, upper = np.quantile(draws, [0.1, 0.5, 0.9], axis=0)
    core = draws[(np.abs(draws - centre) <= 3 * (upper - lower)).all(axis=1)]
    factor = np.linalg.cholesky(np.cov(core.T) + 1e-12 * np.diag(core.var(axis=0) + 1e-290))
    white = np.linalg.solve(factor, (core - centre).T)
    spans = [(each.min() - 0.2, each.max() + 0.2) for each in white]
    counts, *edges = np.histogram2d(white[0], white[1], BINS, spans)
    smooth = ndimage.gaussian_filter(counts, 1.8)
    ranked = np.sort(smooth, axis=None)[::-1]
    places = np.searchsorted(ranked.cumsum(), np.multiply(CONTOUR_MASSES, len(draws)))
    levels = np.unique([*ranked[places.clip(max=len(ranked) - 1)], 1.01 * ranked[0]])
    middles = np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges), indexing="ij")
    grid = centre[:, None, None] + np.tensordot(factor, middles, 1)
    ax.contourf(grid[0], grid[1], smooth, levels, cmap="Blues", alpha=0.8)
    ax.contour(grid[0], grid[1], smooth, levels[:-1], colors=COLOURS[0], linewidths=0.8)
    limits = np.quantile(core, [0.0005, 0.9995], axis=0)
    ax.set(xlabel=plain(x), ylabel=plain(y), xlim=limits[:, 0], ylim=limits[:, 1])
    ax.set_title("50%, 89% and 99% of the mass", fontsize="medium")
    return ax
