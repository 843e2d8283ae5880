"""What the quadrature is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayescheck.core.arrays import Array, LogDensity

# With this many starts, a basin that holds 1e-4 of the prior is missed once in 700 times.
MOST_STARTS = 2**16


class Unconfirmed(Exception):
    """The integral could not be confirmed; the message says why."""


class Unbounded(Unconfirmed):
    """The integrand does not fall off along `direction`, at `point`. Its mass may be infinite."""

    def __init__(self, point: Array, direction: Array, certain: bool) -> None:
        super().__init__("the density does not fall off")
        self.point, self.direction, self.certain = point, direction, certain


@dataclass(frozen=True)
class Switches:
    """Functions whose changes of sign are the integrand's kinks and jumps.

    `values` maps (count, size) to (functions, count); `uses` is (functions, size).
    """

    values: Callable[[Array], Array]
    uses: Array


@dataclass(frozen=True)
class Component:
    """One term of a mixture. If it is `positive` everywhere, it has a mode that must be found."""

    log_density: LogDensity
    positive: bool = False


@dataclass(frozen=True)
class Surrogate:
    """A cheap density, with modes near those that a costly one has in narrow basins."""

    log_density: LogDensity
    cost: float


@dataclass(frozen=True)
class Integrand:
    """A log density over all of R^size, with what is known of it.

    The search for modes begins at `searched` of the `starts`, and at the modes of `components`
    and `surrogates`; a `concave` one has only one.
    `margin` is positive within the walls and rises towards them from outside. `may_end` says
    whether the model could mean its zero density at a point, or the floats have merely run out.
    `rounding` is the error of the log density at a point.
    """

    log_density: LogDensity
    size: int
    cost: float
    starts: Callable[[int], Array]
    searched: int
    concave: bool
    switches: Switches | None
    margin: LogDensity
    may_end: Callable[[Array], Array]
    components: Sequence[Component]
    rounding: Callable[[Array], float]
    surrogates: Sequence[Surrogate] = ()


@dataclass
class Budget:
    """Seconds of work, estimated from counts so that the outcome does not depend on the machine."""

    seconds: float
    advance: Callable[[], None] = field(default=lambda: None)

    def spend(self, seconds: float) -> None:
        self.require(seconds)
        self.seconds -= seconds
        self.advance()

    def require(self, seconds: float) -> None:
        if seconds > self.seconds:
            raise Unconfirmed("the quadrature did not settle within its budget")


@dataclass(frozen=True)
class Rule:
    """Nodes, and the log of each one's part of the integral."""

    points: Array
    log_weights: Array
    log_total: float

    @property
    def weights(self) -> Array:
        return np.exp(self.log_weights - self.log_total)


@dataclass(frozen=True)
class Profile:
    """One coordinate's marginal along a line t: smooth between `edges`, and unnormalised."""

    edges: Array
    log_density: Callable[[Array], Array]
    position: Callable[[Array], Array]
    error: float
