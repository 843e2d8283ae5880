"""Independent groups of one or two continuous parameters, all integrated at once.

Each group gets a trapezoidal rule around its own mode, at its own scale. It needs about as few
nodes as Gauss-Hermite on a Normal, and unlike that copes with skew and heavy tails.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr.branches import Branches
from bayescheck.expr.nodes import concat
from bayescheck.expr.program import Program
from bayescheck.marginalize.eliminator import Eliminator, FactorGraph, Redraw, marks
from bayescheck.numerics.logspace import log_sum
from bayescheck.numerics.quadrature.charts import BEND

FIRST_STEP = 0.85
FINEST_STEP = {1: 0.04, 2: 0.2}
REFINEMENT = 1.3
CORE = 4.3
FARTHEST = 90.0
# How far a checking rule goes whatever it finds, in case a second mode lies beyond a valley.
CHECKED_REACH = {1: 22.0, 2: 8.0}
MOST_NEWTON_STEPS = 60
PROPOSAL_FREEDOM = 8.0


@cache
def _rings(width: int, step: float, core: float) -> list[tuple[Array, Array]]:
    """Nodes t in rings about the origin, each with a mark on its outermost nodes."""
    farthest = FARTHEST if width == 1 else FARTHEST / 3
    axis = step * np.arange(-int(farthest / step), int(farthest / step) + 1)
    t = np.stack(np.meshgrid(*[axis] * width, indexing="ij"), axis=-1).reshape(-1, width)
    radii, rings, inner, outer = np.linalg.norm(t, axis=1), [], -1.0, core
    while inner < farthest:
        chosen = (radii > inner) & (radii <= outer)
        if chosen.any():
            rings.append((t[chosen], radii[chosen] > radii[chosen].max() - 0.999 * step))
        inner, outer = outer, outer + max(step, 0.35 * (outer - 2.5))
    return rings


@dataclass(frozen=True)
class _Frames:
    """A group's values are `centres` (count, groups, width) + `roots` @ BEND sinh(t / BEND)."""

    centres: Array
    roots: Array

    def __getitem__(self, rows: Array) -> _Frames:
        return _Frames(self.centres[rows], self.roots[rows])

    def moved(self, z: Array) -> Array:
        """The values at `z` (nodes, count or 1, groups or 1, width)."""
        return self.centres + sum(self.roots[..., k] * z[..., k, None] for k in range(z.shape[-1]))

    @property
    def log_volumes(self) -> Array:
        r = self.roots
        volumes = (
            r[..., 0, 0]
            if r.shape[-1] == 1
            else r[..., 0, 0] * r[..., 1, 1] - r[..., 0, 1] * r[..., 1, 0]
        )
        return np.log(np.abs(volumes)).T


class Groups(Eliminator):
    def __init__(self, factor_graph: FactorGraph, members: Array) -> None:
        super().__init__(factor_graph, members)
        self.width = members.shape[1]
        self.step = FIRST_STEP
        flat = members.ravel()
        in_order = np.array_equal(flat, np.arange(flat[0], flat[0] + len(flat)))
        self._columns = slice(flat[0], flat[0] + len(flat)) if in_order else flat

    @property
    def _nodes(self) -> float:
        return (11 / self.step) ** self.width

    @property
    def cost(self) -> float:
        evaluation = self.factor_graph.cost + 2e-8 * self.members.size
        return (self._nodes + 10 * self.width**2) * evaluation

    @property
    def footprint(self) -> int:
        return int(self._nodes) * self.factor_graph.dependence.size

    @property
    def description(self) -> str:
        pairs = " of two parameters" * (self.width == 2)
        groups = f"{len(self.members):,} independent group{'s' * (len(self.members) > 1)}"
        return f"{groups}{pairs} by adaptive quadrature"

    def _placed(self, points: Array, values: Array) -> Array:
        placed = np.repeat(points[None], len(values), axis=0)
        placed[:, :, self._columns] = values.reshape(*values.shape[:2], -1)
        return placed

    def _logs(self, points: Array, values: Array) -> Array:
        """Each group's log density, (nodes, groups, count), at `values` (nodes, count, ...)."""
        logs = self.by_group(self._placed(points, values).reshape(-1, points.shape[1]))
        return logs.reshape(len(self.members), len(values), len(points)).swapaxes(0, 1)

    def _logs_in_t(self, points: Array, frames: _Frames, t: Array) -> Array:
        log_slopes = np.log(np.cosh(t / BEND)).sum(axis=-1).swapaxes(1, 2)
        return self._logs(points, frames.moved(BEND * np.sinh(t / BEND))) + log_slopes

    def _frames(self, points: Array, starts: Array | None = None) -> _Frames:
        """Each group's mode and scale, roughly, by damped Newton steps on differences."""
        shape, unit = (len(points), *self.members.shape), np.eye(self.width)
        centres = np.zeros(shape) if starts is None else starts.copy()
        roots = np.broadcast_to(
            unit * (1.0 if starts is None else 1e-4), (*shape, self.width)
        ).copy()
        moves = np.concatenate([unit, unit.sum(axis=0, keepdims=True)[: self.width - 1]])
        stencil = np.concatenate([np.zeros((1, self.width)), moves, -moves])[:, None, None]
        best, steps = np.full(shape[:2], -np.inf), np.zeros(shape)
        active = np.arange(len(points))
        for _ in range(MOST_NEWTON_STEPS):
            tried = _Frames(centres[active] + steps[active], roots[active])
            logs = self._logs(points[active], tried.moved(stencil)).swapaxes(1, 2)
            better = (logs[0] >= best[active] - 0.1) & (logs[0] > -np.inf)
            turn, newton = _newton(logs, self.width)
            root = tried.roots * turn if self.width == 1 else tried.roots @ turn
            step = (root * newton[..., None, :]).sum(axis=-1)
            centres[active] = np.where(better[..., None], tried.centres, centres[active])
            roots[active] = np.where(better[..., None, None], root, tried.roots)
            steps[active] = np.where(better[..., None], step, steps[active] / 4)
            best[active] = np.where(better, logs[0], best[active])
            change = np.abs(np.log(np.linalg.norm(turn, axis=-2))).max(axis=-1)
            settled = better & (np.abs(newton).max(axis=-1) < 0.6) & (change < 0.5)
            hopeless = ~better & ~(np.abs(steps[active]) > 1e-3 * np.abs(tried.roots).max(-1)).any(
                -1
            )
            active = active[~(settled | hopeless).all(axis=1)]
            if not len(active):
                break
        steps[active] = 0.0
        return _Frames(centres + steps, roots)

    def _summed(self, points: Array, frames: _Frames, step: float, core: float) -> Array:
        """The log integrals, over as many rings as each point needs."""
        total = np.full((len(self.members), len(points)), -np.inf)
        active = np.arange(len(points))
        neglect = math.log(2e-7 * (step / FIRST_STEP) ** 6 / len(self.members) ** 0.5 + 1e-14)
        for ring, (t, outermost) in enumerate(_rings(self.width, step, core)):
            logs = self._logs_in_t(points[active], frames[active], t[:, None, None])
            total[:, active] = np.logaddexp(total[:, active], log_sum(logs, axis=0))
            # The next ring is taken to fall by at least the factor of a Normal's at 3 sds.
            beyond = logs[outermost].max(axis=0) - (0 if ring else 3 * step)
            active = active[(beyond > total[:, active] + neglect).any(axis=0)]
            if not len(active):
                break
        total[:, active] = np.nan
        return total + frames.log_volumes + self.width * math.log(step)

    def log_integrals(self, points: Array) -> Array:
        total = self._summed(points, self._frames(points), self.step, CORE)
        return np.where(total < np.inf, total, -np.inf)

    def errors(self, points: Array, redraw: Redraw) -> Array:
        starts = redraw(points, self.members.ravel())[:, self.members]

        def checked(rows: Array) -> list[Array]:
            part, step = points[rows], self.step / REFINEMENT**2
            own = self._frames(part)
            found = self._frames(part, np.nan_to_num(starts[rows]))
            reach = CHECKED_REACH[self.width]
            finer = self._summed(part, own, step, reach)
            # From another start a rule may be ill placed and fall short; only a gain counts.
            gained = np.nan_to_num(
                self._summed(part, found, step / 2 ** (2 - self.width), CORE) - finer
            )
            elsewhere = self._moved_away(own, found)
            gaps = np.abs((finer - self.log_integrals(part)).sum(axis=0))
            gaps += np.where(elsewhere, gained.clip(0), 0.0).sum(axis=0)
            return [np.where(self._jumps(part, own, reach), np.inf, 1.5 * gaps)]

        chunk = max(2**21 // (self.footprint * 10), 1)
        with np.errstate(all="ignore"):
            parts = [
                checked(rows)[0]
                for rows in np.array_split(np.arange(len(points)), -(-len(points) // chunk))
            ]
        return np.nan_to_num(np.concatenate(parts), nan=np.inf, posinf=np.inf)

    @staticmethod
    def _moved_away(own: _Frames, found: _Frames) -> Array:
        """Whether a search from another start found a much narrower peak."""
        return found.log_volumes < own.log_volumes - 0.7

    def _jumps(self, points: Array, frames: _Frames, reach: float) -> Array:
        """Whether a `switch` flips within a group: no rule of even steps can be trusted there."""
        own = marks(self.members.ravel(), points.shape[1])
        jumps = Branches.of([term.node for term in self.factor_graph.terms]).jumps
        jumps = [each for each in jumps if (self.factor_graph.dependence(each) @ own).any()]
        if not jumps:
            return np.zeros(len(points), bool)
        t = _rings(self.width, 1.0, reach)[0][0][:, None, None]
        placed = self._placed(points, frames.moved(BEND * np.sinh(t / BEND)))
        values = Program([concat(jumps)])(placed.reshape(-1, points.shape[1]))[0]
        values = values.reshape(-1, len(t), len(points))
        return ((values > 0).any(axis=1) & (values < 0).any(axis=1)).any(axis=0)

    def refine(self) -> bool:
        self.step /= REFINEMENT
        return self.step > FINEST_STEP[self.width]

    def _grid(self, points: Array, step: float, depth: float) -> tuple[_Frames, Array, Array]:
        """A square grid that holds every group's mass: frames, t, and log densities in t."""
        frames, reach = self._frames(points), CORE + 0.7
        while True:
            half = math.ceil((reach + depth) / step)
            axes = np.meshgrid(*[step * np.arange(-half, half + 1)] * self.width, indexing="ij")
            t = np.stack(axes, axis=-1).reshape(-1, self.width)
            logs = self._logs_in_t(points, frames, t[:, None, None])
            rim = logs[np.abs(t).max(axis=1) >= reach - step].max(axis=0)
            if not (rim > logs.max(axis=0) - 13).any() or reach > FARTHEST / self.width**2:
                return frames, t, logs
            reach *= 1.5

    def expanded(self, points: Array, step: float, depth: float) -> tuple[Array, Array]:
        """Each point on a square grid of its groups, with their conditional probabilities."""
        frames, t, logs = self._grid(points, min(step, self.step), depth)
        placed = self._placed(points, frames.moved(BEND * np.sinh(t[:, None, None] / BEND)))
        return placed, np.nan_to_num(np.exp(logs - log_sum(logs, axis=0)))

    def drawn_with_density(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        points, logs = self.filled(points, rng), -self.log_integrals(points)
        # Each half of the groups is evaluated with the other half moved, which must not matter.
        half = rng.random(len(self.members)) < 0.5
        for own in (half, ~half):
            moved = points.copy()
            moved[:, self.members[~own]] = np.roll(points, 1, axis=0)[:, self.members[~own]]
            logs[own] += self.by_group(moved)[own]
        return points, logs.sum(axis=0)

    def filled(self, points: Array, rng: np.random.Generator) -> Array:
        """By rejection from a t distribution, under a bound read off the grid."""
        frames, t, logs = self._grid(points, min(2 * self.step, 1.2 * FIRST_STEP), 0.0)
        shares = np.exp(logs - log_sum(logs, axis=0))
        centres = np.einsum("ngc,nw->cgw", shares, t)
        scales = np.sqrt(np.einsum("ngc,nw->cgw", shares, t**2) - centres**2)

        def log_proposal(standard: Array) -> Array:
            spread = np.log1p(standard**2 / PROPOSAL_FREEDOM).sum(axis=-1)
            return -(PROPOSAL_FREEDOM + 1) / 2 * spread.swapaxes(1, 2)

        bounds = (logs - log_proposal((t[:, None, None] - centres) / scales)).max(axis=0) + 0.2
        chosen = np.zeros(centres.shape)
        wanted = np.isfinite(bounds) & (scales > 0).all(axis=-1).T
        while len(rows := np.flatnonzero(wanted.any(axis=0))):
            standard = rng.standard_t(PROPOSAL_FREEDOM, (1, *centres[rows].shape))
            tried = centres[rows] + scales[rows] * standard
            ratios = self._logs_in_t(points[rows], frames[rows], tried) - log_proposal(standard)
            taken = (
                wanted[:, rows]
                & (-rng.exponential(size=ratios.shape) < ratios - bounds[:, rows])[0]
            )
            chosen[rows] = np.where(taken.T[..., None], tried[0], chosen[rows])
            wanted[:, rows] &= ~taken
        return self._placed(points, frames.moved(BEND * np.sinh(chosen[None] / BEND)))[0]


def _newton(logs: Array, width: int) -> tuple[Array, Array]:
    """From a stencil's values: the change of frame that whitens, and the step in the new frame."""
    rises = np.nan_to_num(logs[1:] - logs[0], nan=0.0, neginf=-1e6).clip(-1e150, 1e150)
    ahead, behind = np.split(rises, 2)
    bends, slope = -(ahead + behind), np.moveaxis((ahead - behind)[:width] / 2, 0, -1)
    if width == 1:
        sharpness, axes = bends[0][..., None], np.ones((*slope.shape, 1))
    else:
        mixed = (bends[2] - bends[0] - bends[1]) / 2
        angle = np.arctan2(2 * mixed, bends[0] - bends[1]) / 2
        middle, radius = (bends[0] + bends[1]) / 2, np.hypot((bends[0] - bends[1]) / 2, mixed)
        sharpness = np.stack([middle + radius, middle - radius], axis=-1)
        cos, sin = np.cos(angle), np.sin(angle)
        axes = np.stack([cos, -sin, sin, cos], axis=-1).reshape(*angle.shape, 2, 2)
    stretch = 1 / np.sqrt(np.abs(sharpness).clip(1 / 64))
    newton = (axes * slope[..., None]).sum(axis=-2) * stretch
    return axes * stretch[..., None, :], newton
