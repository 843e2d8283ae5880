"""All that is known of each elementwise operation, in one table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import partial

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.expr.nodes import Node

type Rule = Callable[..., Node | float]
"""Builds a node from `apply`, the operation's own node, and its inputs."""


class Curvature(Flag):
    """What holds for every element. The logs are of its absolute value, and its sign is fixed."""

    UNKNOWN = 0
    CONVEX = auto()
    CONCAVE = auto()
    LOG_CONVEX = auto()
    LOG_CONCAVE = auto()
    AFFINE = CONVEX | CONCAVE
    LOG_AFFINE = LOG_CONVEX | LOG_CONCAVE
    CONSTANT = AFFINE | LOG_AFFINE


@dataclass(frozen=True)
class OpSpec:
    """Each default claims nothing, so an entry can leave out what is not known."""

    # The batched form. None where each node brings its own, whose steps and poles are unknown.
    kernel: Callable[..., Array] | None = None
    # Rough time for one element. It steers budgets, which must not depend on a clock.
    nanoseconds: float = 12.0
    # The derivative by each input. Without them, differences are taken.
    slopes: tuple[Rule, ...] = ()
    # It rises with each input that lies above this.
    rising_above: float = math.inf
    bounds: tuple[float, float] | None = None
    positive: bool = False
    # What a property of all its inputs implies for its value.
    curvature: Mapping[Curvature, Curvature] = field(default_factory=dict)
    # Nodes that change sign where it jumps, or where its slope does.
    jump: Rule | None = None
    kink: Rule | None = None
    takes_booleans: bool = False
    boolean: bool = False
    stepwise: bool = False
    # A wave, or a function that levels off, can make a narrow peak in a density.
    periodic: bool = False
    decaying: bool = False
    # It gives zero for inputs other than zero only by underflow.
    underflows: bool = False


def _softplus(x: Array) -> Array:
    small = np.abs(x)
    np.log1p(np.exp(np.negative(small, out=small), out=small), out=small)
    small += np.maximum(x, 0.0)
    return small


def _log1mexp(x: Array) -> Array:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _log_normal(f: Rule, x: Node) -> Node | float:
    return f("sub", f("mul", -0.5, f("square", x)), math.log(2 * math.pi) / 2)


def _gap(f: Rule, y: Node, a: Node, b: Node) -> Node | float:
    return f("sub", b, a)


def _settled(f: Rule, y: Node, x: Node) -> Node | float:
    """x, but zero where it is only the rounding error of a difference, as in sum(p) - 1."""
    if x.op != "sub":
        return x
    return f("where", f("lt", f("abs", x), f("mul", 2e-15, f("abs", x.inputs[1]))), 0.0, x)


def _at_whole_numbers(f: Rule, y: Node, x: Node, divisor: Node | float = 1.0) -> Node | float:
    return f("sin", f("mul", math.pi, f("div", x, divisor)))


C = Curvature
CONVEX_RISING, CONCAVE_RISING = {C.CONVEX: C.CONVEX}, {C.CONCAVE: C.CONCAVE}
_Rising = partial(OpSpec, rising_above=-math.inf)
_Cdf = partial(
    _Rising, positive=True, curvature={C.CONCAVE: C.LOG_CONCAVE}, decaying=True, underflows=True
)
_Rounding = partial(_Rising, jump=_at_whole_numbers, stepwise=True, periodic=True)
_Test = partial(OpSpec, nanoseconds=0.5, boolean=True, stepwise=True)
_Logical = partial(_Test, nanoseconds=0.2, takes_booleans=True)

SPECS: dict[str, OpSpec] = {
    "add": OpSpec(np.add, 0.5, (lambda *_: 1.0, lambda *_: 1.0)),
    "sub": OpSpec(np.subtract, 0.5, (lambda *_: 1.0, lambda *_: -1.0)),
    "mul": OpSpec(np.multiply, 0.5, (lambda f, y, a, b: b, lambda f, y, a, b: a), underflows=True),
    "div": OpSpec(
        np.divide,
        0.7,
        (lambda f, y, a, b: f("div", 1.0, b), lambda f, y, a, b: f("div", f("mul", -1.0, y), b)),
        decaying=True,
        underflows=True,
    ),
    "pow": OpSpec(
        np.power,
        slopes=(
            lambda f, y, a, b: f("mul", b, f("pow", a, f("sub", b, 1.0))),
            lambda f, y, a, b: f("where", f("eq", y, 0.0), 0.0, f("mul", y, f("log", a))),
        ),
        decaying=True,
        underflows=True,
    ),
    "square": OpSpec(np.square, 0.4, (lambda f, y, x: f("mul", 2.0, x),), underflows=True),
    "sqrt": OpSpec(np.sqrt, 1.0, (lambda f, y, x: f("div", 0.5, y),), rising_above=-5e-324),
    "exp": _Rising(
        np.exp,
        4.0,
        (lambda f, y, x: y,),
        positive=True,
        curvature={C.CONVEX: C.LOG_CONVEX, C.CONCAVE: C.LOG_CONCAVE},
        decaying=True,
        underflows=True,
    ),
    "expm1": _Rising(np.expm1, slopes=(lambda f, y, x: f("exp", x),), decaying=True),
    "log": OpSpec(
        np.log,
        4.0,
        (lambda f, y, x: f("div", 1.0, x),),
        rising_above=0.0,
        curvature={C.LOG_CONVEX: C.CONVEX, C.LOG_CONCAVE: C.CONCAVE},
    ),
    "log1p": OpSpec(
        np.log1p, slopes=(lambda f, y, x: f("div", 1.0, f("add", 1.0, x)),), rising_above=-1.0
    ),
    "softplus": _Rising(
        _softplus,
        slopes=(lambda f, y, x: f("sigmoid", x),),
        positive=True,
        curvature=CONVEX_RISING,
        underflows=True,
    ),
    "log1mexp": OpSpec(
        _log1mexp,
        slopes=(lambda f, y, x: f("div", -1.0, f("expm1", f("mul", -1.0, x))),),
        curvature={C.CONVEX: C.CONCAVE},
        underflows=True,
    ),
    "logaddexp": _Rising(
        np.logaddexp,
        slopes=(
            lambda f, y, a, b: f("exp", f("sub", a, y)),
            lambda f, y, a, b: f("exp", f("sub", b, y)),
        ),
        curvature=CONVEX_RISING,
    ),
    "sigmoid": _Cdf(special.expit, slopes=(lambda f, y, x: f("mul", y, f("sub", 1.0, y)),)),
    "ndtr": _Cdf(special.ndtr, slopes=(lambda f, y, x: f("exp", _log_normal(f, x)),)),
    "log_ndtr": _Rising(
        special.log_ndtr,
        25.0,
        (lambda f, y, x: f("div", math.sqrt(2 / math.pi), f("erfcx", f("div", x, -math.sqrt(2)))),),
        curvature=CONCAVE_RISING,
    ),
    "erf": _Rising(
        special.erf,
        slopes=(lambda f, y, x: f("div", 2 / math.sqrt(math.pi), f("exp", f("square", x))),),
        decaying=True,
    ),
    "erfcx": OpSpec(
        special.erfcx,
        slopes=(lambda f, y, x: f("sub", f("mul", 2.0, f("mul", x, y)), 2 / math.sqrt(math.pi)),),
    ),
    "gammaln": OpSpec(special.gammaln, 20.0, (lambda f, y, x: f("psi", x),)),
    "psi": OpSpec(special.psi),
    "sin": OpSpec(np.sin, slopes=(lambda f, y, x: f("cos", x),), bounds=(-1, 1), periodic=True),
    "cos": OpSpec(
        np.cos,
        slopes=(lambda f, y, x: f("mul", -1.0, f("sin", x)),),
        bounds=(-1, 1),
        periodic=True,
    ),
    "arctan": _Rising(
        np.arctan, slopes=(lambda f, y, x: f("div", 1.0, f("add", 1.0, f("square", x))),)
    ),
    "sinh": _Rising(np.sinh, slopes=(lambda f, y, x: f("cosh", x),)),
    "cosh": OpSpec(np.cosh, slopes=(lambda f, y, x: f("sinh", x),)),
    "tanh": _Rising(np.tanh, slopes=(lambda f, y, x: f("pow", f("cosh", x), -2.0),), decaying=True),
    "arcsinh": _Rising(np.arcsinh, slopes=(lambda f, y, x: f("div", 1.0, f("cosh", y)),)),
    "abs": OpSpec(np.abs, 0.4, (lambda f, y, x: f("sign", x),), kink=_settled),
    "maximum": _Rising(
        np.maximum,
        0.6,
        (lambda f, y, a, b: f("le", b, a), lambda f, y, a, b: f("lt", a, b)),
        curvature=CONVEX_RISING,
        kink=_gap,
    ),
    "minimum": _Rising(
        np.minimum,
        0.6,
        (lambda f, y, a, b: f("le", a, b), lambda f, y, a, b: f("lt", b, a)),
        curvature=CONCAVE_RISING,
        kink=_gap,
    ),
    "sign": _Rising(np.sign, jump=_settled, stepwise=True),
    "floor": _Rounding(np.floor),
    "ceil": _Rounding(np.ceil),
    "trunc": _Rounding(np.trunc),
    "rint": _Rounding(np.rint, jump=lambda f, y, x: f("cos", f("mul", math.pi, x))),
    "floor_divide": _Rounding(np.floor_divide, rising_above=math.inf),
    "mod": OpSpec(
        np.mod,
        slopes=(lambda *_: 1.0, lambda f, y, a, b: f("mul", -1.0, f("floor_divide", a, b))),
        jump=_at_whole_numbers,
        periodic=True,
    ),
    "lt": _Test(np.less, jump=_gap),
    "le": _Test(np.less_equal, jump=_gap),
    "eq": _Test(np.equal),
    "isnan": _Test(np.isnan, nanoseconds=12.0),
    "isinf": _Test(np.isinf, nanoseconds=12.0),
    "and": _Logical(np.logical_and),
    "or": _Logical(np.logical_or),
    "not": _Logical(np.logical_not),
    "float": _Rising(lambda x: x.astype(float), 0.5, takes_booleans=True, stepwise=True),
    "where": OpSpec(np.where, 2.0, takes_booleans=True),
    "wall": OpSpec(
        lambda holds: np.where(holds, 0.0, -np.inf), 1.0, takes_booleans=True, stepwise=True
    ),
    # PyTensor computes these: its own special functions, and those of them that oscillate.
    "special": OpSpec(),
    "wave": OpSpec(periodic=True),
}
_UNLISTED = OpSpec()


def spec(node: Node) -> OpSpec:
    """It claims nothing of a node that is not elementwise, or is not in the table."""
    return SPECS.get(node.op, _UNLISTED)
