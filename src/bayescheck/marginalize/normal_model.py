"""Linear Normal models in closed form: variances known, or all multiples of one conjugate one.

This covers a Normal mean, a Normal variance or precision, and regression with either prior.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.expr import nodes
from bayescheck.expr.pointwise import apply
from bayescheck.expr.program import Program
from bayescheck.marginalize.affine import Affine
from bayescheck.marginalize.closed import ClosedForm, Family
from bayescheck.marginalize.confirmation import given_globals
from bayescheck.marginalize.conjugate import use_of
from bayescheck.marginalize.gaussian import Gaussian, quadratic_variables
from bayescheck.marginalize.outer import Outer
from bayescheck.marginalize.plans import whole
from bayescheck.model import witness
from bayescheck.model.density import Density, Variable
from bayescheck.model.families import Mass
from bayescheck.model.parameters import family, parameters

LARGEST_NAMED_BLOCK = 2000
# The rounding of the block's factors is also the relative error of its sds.
LARGEST_ROUNDING = 1e-5


@dataclass(frozen=True)
class _Dispersion:
    """The one unknown variance or precision; the precision is Gamma(`shape`, `rate`) a priori."""

    variable: Variable
    is_variance: bool
    shape: float
    rate: float


def _dispersion(density: Density) -> _Dispersion | None:
    for variable in density.variables:
        kind = family(density, variable.name)
        if kind in ("Gamma", "InvGamma") and variable.node.size == 1 and variable.node.op == "exp":
            shape, scale = parameters(density, variable.name)
            if shape.fixed and scale.fixed and min(shape.low, scale.low) > 0:
                rate = scale.low if kind == "InvGamma" else 1 / scale.low
                return _Dispersion(variable, kind == "InvGamma", shape.low, rate)
    return None


def _residuals(density: Density, name: str, dispersion: _Dispersion | None) -> nodes.Node | None:
    """A Normal factor's standardised residuals, if its sd is a known multiple of the common one."""
    mean, sd = parameters(density, name)
    observed = name in density.graphs.observed
    value = density.lower(density.graphs.observed[name]) if observed else density[name].node
    if dispersion is None:
        proportional = sd.fixed
    else:
        use = use_of(sd, dispersion.variable.node)
        proportional = use is not None and use.power == (0.5 if dispersion.is_variance else -0.5)
        own = dispersion.variable.columns
        proportional &= not any(
            n.op == "columns" and n.detail == own for n in nodes.ordered([mean])
        )
    return apply("div", apply("sub", value, mean), sd) if proportional and sd.low > 0 else None


def normal_model(density: Density) -> ClosedForm | None:
    dispersion = _dispersion(density)
    block = [
        each for each in density.variables if not dispersion or each is not dispersion.variable
    ]
    graphs, residuals = density.graphs, []
    if not density.size or density.size > LARGEST_NAMED_BLOCK:
        return None
    for name in density.factors:
        free = graphs.free.get(name)
        if dispersion and name == dispersion.variable.name and free and free.mass is Mass.ONE:
            continue
        kind = family(density, name) if free is None or free.transform is None else ""
        if kind not in ("Normal", "Flat"):
            return None
        residuals += [_residuals(density, name, dispersion)] if kind == "Normal" else []
    if (
        None in residuals
        or quadratic_variables(density.terms(density.factors).terms, block) != block
    ):
        return None
    model = _NormalModel(density, block, dispersion, nodes.concat(filter(None, residuals)))
    with np.errstate(all="ignore"):
        return model.closed_form()


class _NormalModel:
    def __init__(
        self,
        density: Density,
        block: list[Variable],
        dispersion: _Dispersion | None,
        residuals: nodes.Node,
    ) -> None:
        self.density, self.block, self.dispersion = density, block, dispersion
        plan, self.eliminators = whole(density, density.factors), []
        if block:
            own, rest = plan.rest.split(np.concatenate([each.indices for each in block]))
            self.eliminators = [Gaussian(own, block)]
            plan = plan.eliminated(self.eliminators[0], rest)
        self.outer, self.residuals = Outer(density, plan), residuals

    @cached_property
    def _at_unit(self) -> Array:
        """The block's mean, which is the same at any variance, and the variance set to one."""
        zero = np.zeros((1, self.density.size))
        return self.eliminators[0].centred(zero)[0] if self.eliminators else zero

    def closed_form(self) -> ClosedForm | None:
        dispersion, families = self.dispersion, {}
        point, log_posterior = np.zeros((1, 0)), 0.0
        if dispersion:
            squares = float((Program([self.residuals])(self._at_unit)[0] ** 2).sum())
            self.shape = dispersion.shape + (self.residuals.size - self.density.size + 1) / 2
            self.rate = dispersion.rate + squares / 2
            if not (self.shape > 0 and math.isfinite(self.rate)):
                return None
            log_precision = math.log(self.shape / self.rate)
            point = np.array([[-log_precision if dispersion.is_variance else log_precision]])
            log_posterior = self.shape * (math.log(self.shape) - 1) - math.lgamma(self.shape)
            families[dispersion.variable.name] = self._dispersion_family(dispersion)
        log_z = float(self.outer.log_density(point)[0] - log_posterior)
        if not math.isfinite(log_z):
            return None
        rounding = 0.0
        for eliminator in self.eliminators:
            rounding += float(eliminator.errors(self.outer.widened(point), lambda at, _: at)[0])
            families |= self._block_families(eliminator)
        error = rounding + self.outer.rounding(point[0])
        ordered = {each.name: families[each.name] for each in self.density.variables}
        if not (rounding < LARGEST_ROUNDING and error < 1e-3 and self._confirmed(log_z, error)):
            return None
        return ClosedForm(self.density.factors, log_z, error, ordered, self._draw)

    def _confirmed(self, log_z: float, error: float) -> bool:
        """The evidence times the posterior must be PyMC's density (Chib, JASA 90, 1995)."""
        density, rng = self.density, np.random.default_rng(0)
        points, logs = np.zeros((3, density.size)), np.full(3, log_z)
        if self.dispersion:
            offsets = np.array([-3.0, 0.0, 3.0]) / math.sqrt(1 + self.shape)
            log_precisions = math.log(self.shape / self.rate) + offsets
            sign = -1 if self.dispersion.is_variance else 1
            points[:, self.dispersion.variable.columns] = sign * log_precisions[:, None]
            logs += self.shape * (math.log(self.shape) + offsets - np.exp(offsets))
            logs -= math.lgamma(self.shape)
        points, given = given_globals(self.eliminators, points, rng)
        return witness.confirm(density, points).agrees(logs + given, 100 * error + 1e-7)

    def _dispersion_family(self, dispersion: _Dispersion) -> Family:
        shape, rate = np.full(dispersion.variable.shape, self.shape), self.rate
        if dispersion.is_variance:
            return Family("InverseGamma", [shape, rate], "invgamma", {"a": shape, "scale": rate})
        return Family("Gamma", [shape, rate], "gamma", {"a": shape, "scale": 1 / rate})

    def _block_families(self, eliminator: Gaussian) -> dict[str, Family]:
        means, sds = Affine(eliminator, nodes.concat(each.node for each in self.block))(
            self._at_unit
        )
        ends, families = np.cumsum([each.node.size for each in self.block])[:-1], {}
        for variable, *parts in zip(
            self.block, np.split(means, ends), np.split(sds, ends), strict=True
        ):
            mean, sd = (part.reshape(variable.shape) for part in parts)
            if self.dispersion is None:
                families[variable.name] = Family(
                    "Normal", [mean, sd], "norm", {"loc": mean, "scale": sd}
                )
            else:
                keywords = {
                    "df": 2 * self.shape,
                    "loc": mean,
                    "scale": sd * math.sqrt(self.rate / self.shape),
                }
                families[variable.name] = Family("StudentT", list(keywords.values()), "t", keywords)
        return families

    def _draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        points = np.zeros((count, self.density.size))
        for eliminator in self.eliminators:
            factors = eliminator.centred(self._at_unit)[1]
            points[:, eliminator.columns] = eliminator.coloured(
                factors, rng.normal(size=(1, len(eliminator.columns), count))
            )[0].T
        if self.dispersion:
            precision = rng.gamma(self.shape, 1 / self.rate, (count, 1))
            points /= np.sqrt(precision)
            points[:, self.dispersion.variable.columns] = np.log(precision) * (
                1 - 2 * self.dispersion.is_variance
            )
        return self.density.constrain(points + self._at_unit)
