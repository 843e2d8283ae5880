"""One model's best answer on offer: exact where that exists, and else from confirmed draws."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError, NoEvidence, NoExactAnswer
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.journal import Row
from bayescheck.inference.evidence import estimate, require_options
from bayescheck.inference.rows import STATISTICS
from bayescheck.model.density import Density
from bayescheck.samplers.draws import open_fit, posterior_points
from bayescheck.samplers.own_fit import require_own_fit
from bayescheck.samplers.sample import draw
from bayescheck.solver.confirmed_draws import DRAWS, REPLICATES, Replicated, confirmed_draws
from bayescheck.solver.exact import ExactPosterior, solve, unless_out_of_reach
from bayescheck.solver.one_parameter import short_cut

LARGEST_R_HAT = 1.05
LARGEST_DIVERGENT_SHARE = 0.005
HEAVIEST_KURTOSIS = 100


@dataclass(frozen=True)
class Options:
    """How an evidence is to be found; the members mean what they mean in `evidence`."""

    method: str = "auto"
    tol: float | None = None
    improper: Sequence[str] | None = None
    potentials: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        require_options(self.method, self.tol)

    @property
    def as_written(self) -> set[str]:
        return {self.improper} if isinstance(self.improper, str) else set(self.improper or ())

    def within(self, density: Density) -> Options:
        """The options without the names that belong to other models."""
        roles = (self.potentials or {}).items()
        return replace(
            self,
            improper=sorted(self.as_written.intersection(density.graphs.free)),
            potentials={name: role for name, role in roles if name in density.potentials} or None,
        )


class Analysis:
    """Each member is worked out when it is first needed, and from the same seed every time."""

    seconds: float | None = None
    """The budget of the search for an exact answer."""

    def __init__(self, density: Density, options: Options, seed: int, idata: Any = None) -> None:
        self.density, self.options, self.seed, self.idata = density, options, seed, idata

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose.encode()])

    @cached_property
    def exact(self) -> ExactPosterior | None:
        roles: Any = {"improper": self.options.improper, "potentials": self.options.potentials}
        found = unless_out_of_reach(
            lambda: solve(self.density, **roles, seconds=self.seconds),
            self.options.method == "exact",
        )
        return None if isinstance(found, NoExactAnswer) else found

    @cached_property
    def exact_evidence(self) -> Evidence | None:
        with suppress(NoExactAnswer):
            return self.exact.evidence if self.exact else None
        return None

    @cached_property
    def evidence(self) -> Evidence:
        method, tol = self.options.method, self.options.tol or np.inf
        known = self.exact_evidence if method in ("auto", "exact") else None
        return known if known and known.error <= tol else self.estimate(method)

    def estimate(self, method: str) -> Evidence:
        return estimate(
            self.density,
            self.idata,
            **vars(replace(self.options, method=method)),
            random_seed=self.rng("evidence"),
            progressbar=False,
        )

    @cached_property
    def fit(self) -> xr.DataTree:
        """The user's fit, or else a new one."""
        if self.idata is not None:
            return open_fit(self.idata)
        return draw(self.density, "nuts", random_seed=self.rng("fit"), progressbar=False)

    @cached_property
    def confirmed(self) -> Replicated | str:
        """Draws whose Monte Carlo error can be trusted, or else the reason that there are none."""
        rng = self.rng("confirmed")
        if self.exact:
            return Replicated(self.exact.points(DRAWS, rng), np.arange(DRAWS) % REPLICATES)
        try:
            return confirmed_draws(self.density, rng)
        except BayescheckError as refusal:
            return str(refusal)

    def points(self, count: int, rng: np.random.Generator) -> Array:
        """Posterior draws, as (chain, draw, size): `count` exact ones, or else all of the fit's."""
        if self.exact:
            return self.exact.points(count, rng)[None]
        points = posterior_points(self.density, self.fit)
        require_own_fit(self.density, self.fit, points)
        return points

    def doubt_about_fit(self, values: Array) -> str | None:
        """Why the fit, with `values` of shape (chain, draw, quantity), should not be trusted."""
        halves = np.array_split(values[:, : values.shape[1] // 2 * 2], 2, axis=1)
        varying = np.concatenate(halves)[..., np.ptp(values, axis=(0, 1)) > 0]
        draws = xr.DataArray(varying, dims=("chain", "draw", "quantity"))
        r_hat = float(az.rhat(draws).max()) if varying.size else np.inf
        if not r_hat <= LARGEST_R_HAT:
            return f"The chains disagree (R-hat {r_hat:.2f})."
        stats: Any = self.fit.children.get("sample_stats", {})
        if "diverging" in stats and stats["diverging"].mean() > LARGEST_DIVERGENT_SHARE:
            return f"{int(stats['diverging'].sum())} transitions of NUTS diverged."
        return None

    def row(self, labels: Sequence[str], ci_prob: float | None, one_parameter: bool) -> Row:
        """The evidence and the summaries of `labels`, flat, as a table holds them.

        `one_parameter` says that the model suits the short cut for those.
        """
        tails = [] if ci_prob is None else [(1 - ci_prob) / 2, (1 + ci_prob) / 2]
        options, numbers, row = self.options, None, {}
        usual = options.method in ("auto", "exact") and not (options.tol or options.improper)
        if one_parameter and usual and (quick := short_cut(self.density, labels, tails)):
            self.evidence, numbers = quick
        # The evidence comes first: it refuses impossible data without compiling a sampler.
        try:
            found = self.evidence
            problems = [str(each) for each in found.findings if each.severity == "problem"]
            row = {
                "log_z": float(found.log_z),
                "error": float(found.error),
                "method": found.method,
                "reliable": bool(found.reliable),
            }
        except NoEvidence as refusal:
            problems = [str(refusal)]
        errors = np.empty((len(labels), 0))
        if numbers is None and (numbers := self._exact_numbers(labels, tails)) is None:
            if isinstance(draws := self.confirmed, str):
                problems.append(f"{draws} The summaries are of NUTS; do not rely on them.")
                row["reliable"] = False
                chains = posterior_points(self.density, self.fit)
                draws = Replicated(
                    np.concatenate(chains), np.arange(len(chains)).repeat(chains.shape[1])
                )
            numbers, errors = self._sampled_numbers(draws, labels, tails)
        if empty := [k for k, line in zip(labels, numbers, strict=True) if np.isnan(line).any()]:
            notes = self.exact.moment_notes(empty[:5]) if self.exact else {}
            reason = " ".join(notes.values()) or "They do not exist, or their tails are too heavy."
            problems.append(f"Summaries of {', '.join(empty[:5])} are left empty. {reason}")
        for label, line, line_errors in zip(labels, numbers, errors, strict=True):
            names = [f"{label}_{each}" for each in STATISTICS]
            row |= zip(names, map(float, line), strict=False)
            row |= zip((f"{each}_error" for each in names), map(float, line_errors), strict=False)
        return {**row, "problem": " ".join(problems) or None}

    def _sampled_numbers(
        self, draws: Replicated, labels: Sequence[str], tails: list[float]
    ) -> tuple[Array, Array]:
        found = []
        for values in self.density.labels.values(labels, draws.points).values():
            values = values.astype(float)
            with np.errstate(all="ignore"):
                numbers, errors = draws.summary(values, tails)
                kurtosis = np.mean(((values - numbers[0]) / numbers[1]) ** 4)
            # A few draws then decide moments that may not exist. A rare event is no such tail.
            if kurtosis > HEAVIEST_KURTOSIS and len(np.unique(values)) > 2:
                numbers[:2] = errors[:2] = np.nan
            found.append((numbers, errors))
        numbers, errors = np.swapaxes(found, 0, 1)
        return numbers, errors

    def _exact_numbers(self, labels: Sequence[str], tails: list[float]) -> Array | None:
        if not labels:
            return np.empty((0, 2))
        if self.exact is None:
            return None
        try:
            moments = self.exact.moment_array(labels)[:, :2]
            return np.hstack([moments, self.exact.quantiles(labels, tails)]) if tails else moments
        except NoExactAnswer:
            return None


def require_probability(ci_prob: float | None) -> None:
    if ci_prob is not None and not 0 < ci_prob < 1:
        raise BayescheckError(f"`ci_prob` is {ci_prob}. Give a number between 0 and 1, or None.")
