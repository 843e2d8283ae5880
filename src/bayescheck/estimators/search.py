"""The search for a target's modes, which depends on the form of its graph and never on its cost.

A log-concave density has one mode. Any other gets starts and optimisations in fixed numbers,
and a search that cannot be afforded leaves a `shortfall`, which makes the estimate unreliable.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import Finding
from bayescheck.estimators import smc
from bayescheck.estimators.adaptation import MOST_PARTS, NEGLIGIBLE_LOG_MASS
from bayescheck.estimators.particles import Path
from bayescheck.estimators.proposals import Cloud
from bayescheck.estimators.target import Target
from bayescheck.numerics.modes import (
    FEWEST_OPTIMISATIONS,
    MOST_BY_DIFFERENCES,
    Mode,
    distinct,
    find_modes,
    optimisation_seconds,
    optimised_from,
)
from bayescheck.numerics.quadrature.integrand import MOST_STARTS

# A basin that holds a thousandth of the prior has a start in it 98 times in 100.
STARTS = 4096
OPTIMISATIONS = 32
FEW_NONCONCAVE = MOST_BY_DIFFERENCES
SEARCH_SECONDS = 120.0


@dataclass(frozen=True)
class Structure:
    """What the graph shows. Given the columns `nonconcave`, the log density is concave.

    A `rugged` one may have very narrow basins. Each of `components` has one mixture narrowed to a
    single term, and `thinned` has a reweighted sample of long data.
    """

    nonconcave: Array
    rugged: bool = False
    components: Sequence[Target] = ()
    thinned: Target | None = None


def tempering_seconds(target: Target) -> float:
    return float(smc.pilot_size(target.size) * 20 * np.sqrt(target.size) * target.seconds_per_draw)


class Search:
    """It keeps what it found, so that a named method and its guard search once between them."""

    def __init__(self, target: Target, path: Callable[[], Path], structure: Structure) -> None:
        self.target, self._path, self._structure = target, path, structure
        self._light = structure.thinned or target
        self._modes: list[Mode] | None = None
        self._clouds: list[Cloud] = []
        self._run: smc.Tempered | None = None
        self.unimodal = not structure.nonconcave.any()
        self.shortfall: Finding | None = None
        # Starts fill a space of few dimensions more closely than particles do.
        self._few = bool(structure.nonconcave.sum() <= FEW_NONCONCAVE)
        self._optimising_suffices = self._few

    @property
    def needs_particles(self) -> bool:
        """On the target itself; those on a thinned copy have served as starts for optimisations."""
        return not (self._optimising_suffices or self._structure.thinned or self.shortfall)

    def _affords(self, seconds: float) -> bool:
        if seconds > SEARCH_SECONDS:
            self.shortfall = Finding(
                "problem",
                f"The search for other modes could not be afforded: it would take about "
                f"{seconds:,.0f} s of work, and the limit is {SEARCH_SECONDS:.0f}.",
                "Use fewer parameters or rows, non-centred effects, or log-concave distributions.",
            )
        return seconds <= SEARCH_SECONDS

    def failed(self, refusal: BayescheckError) -> None:
        if not self._optimising_suffices:
            message = "The particles that search for other modes failed."
            self.shortfall = Finding("problem", message, cause=str(refusal))

    def particles(self, attempt: int, rng: np.random.Generator) -> Cloud:
        """An independent set of tempered particles for each `attempt`."""
        while len(self._clouds) <= attempt:
            self._clouds.append(smc.temper(self._path(), 0, 1, rng).cloud)
        return self._clouds[attempt]

    def replicates(
        self, rng: np.random.Generator, path: Path | None = None, count: int | None = None
    ) -> smc.Tempered:
        """A whole run of SMC, along `path` or from the prior, unless one was made already."""
        if self._run is None:
            along = path or self._path()
            count = max(count or smc.particles_for(along), smc.FEWEST_PARTICLES)
            self._run = smc.temper(along, smc.REPLICATES, count, rng)
            self._clouds += [] if path else [self._run.cloud]
        return self._run

    def modes(self, rng: np.random.Generator) -> list[Mode]:
        """Those that hold any mass, the heaviest first."""
        if self._modes is None:
            found = self._optimised(rng) if self.target.smooth else []
            modes = distinct([each for each in found if np.isfinite(each.log_mass)])[:MOST_PARTS]
            self._modes = [m for m in modes if m.log_mass > modes[0].log_mass - NEGLIGIBLE_LOG_MASS]
        return self._modes

    def _optimised(self, rng: np.random.Generator) -> list[Mode]:
        target, light, structure = self.target, self._light, self._structure
        count = MOST_STARTS if structure.rugged and self._few else STARTS
        optimisations = OPTIMISATIONS // 4 if self._few and not structure.rugged else OPTIMISATIONS
        small = target.size <= MOST_BY_DIFFERENCES
        # With gradients, optimisations that meet share the cost of Newton's steps.
        by_gradients = light.gradient is not None and not small
        optimisation = (
            1e3 * light.cost if by_gradients else optimisation_seconds(light.size, light.cost)
        )
        if self.unimodal or not self._affords(count * light.cost + optimisations * optimisation):
            return _modes(target, target.starts(16, rng), only_one=self.unimodal)
        starts = target.starts(count if small else STARTS, rng)
        found = _modes(light, starts, optimisations)
        hints = [mode for each in structure.components for mode in _modes(each, starts[:64])[:3]]
        if self._few and not small and found:
            hints += self._given_the_rest(found[0], count, rng)
        # A hierarchy's peaks say little of its mass, so only particles can weigh several.
        if target.leaves is not None and len(found) != 1:
            self._optimising_suffices = False
        tempers = not self._optimising_suffices and self._affords(tempering_seconds(light))
        if light is not target:
            found, hints = [], hints + found + (self._by_particles(rng) if tempers else [])
        return found + optimised_from(target.log_density, distinct(hints), target.gradient)

    def _given_the_rest(self, mode: Mode, count: int, rng: np.random.Generator) -> list[Mode]:
        """Other peaks along the non-concave columns, which get the starts of a small model."""
        light, columns = self._light, np.flatnonzero(self._structure.nonconcave)

        def placed(values: Array) -> Array:
            points = np.tile(mode.point, (len(values), 1))
            points[:, columns] = values
            return points

        def log_density(values: Array) -> Array:
            parts = np.array_split(values, len(values) // STARTS + 1)
            return np.concatenate([light.log_density(placed(each)) for each in parts])

        starts = [light.starts(STARTS, rng)[:, columns] for _ in range(count // STARTS)]
        hints = []
        for peak in find_modes(
            log_density, np.vstack(starts), cost=light.cost, fewest=OPTIMISATIONS
        ):
            if peak.distances(mode.point[None, columns])[0] > 3:
                root = np.diag(np.sqrt(np.diag(mode.covariance)))
                root[np.ix_(columns, columns)] = peak.root
                hints.append(Mode(placed(peak.point[None])[0], peak.log_density, root))
        return hints

    def _by_particles(self, rng: np.random.Generator) -> list[Mode]:
        """Optimisations from particles that were tempered towards the thinned copy."""
        light = self._light
        path = Path.from_starts(light)
        try:
            return _modes(
                light, rng.permutation(smc.temper(path, 0, 1, rng).cloud.points), OPTIMISATIONS
            )
        except BayescheckError as refusal:
            self.failed(refusal)
            return []


def _modes(
    target: Target, starts: Array, optimisations: int = FEWEST_OPTIMISATIONS, only_one: bool = False
) -> list[Mode]:
    return find_modes(
        target.log_density,
        starts,
        gradient=target.gradient,
        cost=target.cost,
        only_one=only_one,
        fewest=optimisations,
    )
