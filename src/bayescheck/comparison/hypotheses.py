"""A hypothesis as users write it, read into fixed values and a region."""

import ast
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import and_
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.model.density import Density
from bayescheck.solver.marginals.smoothness import is_stepwise, may_have_atoms

type Condition = Callable[[Mapping[str, Any]], Any]
type Statement = Mapping[str, Any] | Condition

# Unlike any likely length of a parameter, so that indexing the wrong axis shows.
TRIAL_DRAWS = 61
DRAWS_FOR_ATOMS = 2**14
# An end reaches this share of its size further, so that (0, 0.3) holds 0.1 * 3.
ROUNDING = 1e-13


@dataclass(frozen=True)
class Interval:
    label: str
    low: float
    high: float

    def __str__(self) -> str:
        if self.low == self.high:
            return f"{self.label} = {self.low:g}"
        if self.low == -np.inf:
            return f"{self.label} < {self.high:g}"
        if self.high == np.inf:
            return f"{self.label} > {self.low:g}"
        return f"{self.low:g} < {self.label} < {self.high:g}"


@dataclass(frozen=True)
class Region:
    """Where all `intervals` hold, or `function` does; with `outside`, everywhere else."""

    density: Density
    intervals: tuple[Interval, ...] = ()
    function: Condition | None = None
    outside: bool = False

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """True for each draw in the region. `values` may be arrays or graphs."""
        draws = _Labelled(values, self.density)
        if self.function is not None:
            inside = self.function(draws)
        else:
            ends = [draws[one.label] >= one.low for one in self.intervals if one.low > -np.inf]
            ends += [draws[one.label] <= one.high for one in self.intervals if one.high < np.inf]
            inside = reduce(and_, ends)
        return np.logical_not(inside) if self.outside else inside


@dataclass(frozen=True)
class Hypothesis:
    """`fixed` holds whole arrays by variable name, with NaN for an element that stays free."""

    role: str
    text: str
    fixed: Mapping[str, Array] = field(default_factory=dict)
    region: Region | None = None

    def default_rival(self) -> Hypothesis:
        """The whole model against a point, and the complement against a region."""
        if self.fixed or self.region is None:
            return Hypothesis("alternative", "the whole model")
        joined = any(each in self.text for each in (" and ", "&", "|"))
        text = f"not ({self.text})" if joined else f"not {self.text}"
        return Hypothesis("alternative", text, region=replace(self.region, outside=True))

    def fixes_the_same(self, other: Hypothesis) -> bool:
        return self.fixed.keys() == other.fixed.keys() and all(
            np.array_equal(value, other.fixed[name], equal_nan=True)
            for name, value in self.fixed.items()
        )


class _Labelled(dict[str, Any]):
    """Batched values by variable name, which also give one element by its label."""

    def __init__(self, values: Mapping[str, Any], density: Density) -> None:
        super().__init__(values)
        self.density = density

    def __missing__(self, label: str) -> Any:
        name, index = _place(label, self.density)
        return self[name][(slice(None), *index)]


class Reader:
    """Reads hypotheses about one model."""

    def __init__(self, density: Density) -> None:
        self.density = density
        starts = density.starts(TRIAL_DRAWS, np.random.default_rng(0))
        self.values = density.constrain(starts, deterministics=True)

    def read(self, statement: Statement, role: str) -> Hypothesis:
        if callable(statement):
            return self._function(statement, role)
        if not isinstance(statement, Mapping) or not statement:
            raise BayescheckError(
                f"`{role}` is {statement!r}. Give a point such as {{'theta': 0.5}}, an interval "
                "such as {'theta': (0.4, 0.6)}, or a function such as lambda p: p['a'] < p['b']."
            )
        fixed: dict[str, Array] = {}
        intervals: list[Interval] = []
        words = []
        for key, claim in statement.items():
            name, index = (key, ()) if key in self.values else _place(key, self.density)
            shape = self.values[name].shape[1:]
            if isinstance(claim, tuple) or (isinstance(claim, list) and len(index) == len(shape)):
                whole = Interval(key, *_ends(key, claim))
                labels = self.density.labels.select(key)
                has_atoms = self._may_have_atoms(name)
                if whole.low == whole.high and not self._is_an_atom(name, whole.low):
                    raise BayescheckError(
                        f"The interval {claim!r} of {key!r} has no prior probability. "
                        f"Write it as a point: {{{key!r}: {whole.low:g}}}."
                    )
                each = (replace(whole, label=label) for label in labels)
                intervals += map(self._holding_its_ends, each) if has_atoms else each
                words.append(
                    str(whole).replace("<", "≤").replace(">", "≥") if has_atoms else str(whole)
                )
            else:
                value = self._point(key, name, claim, shape[len(index) :])
                fixed.setdefault(name, np.full(shape, np.nan))[index] = value
                words.append(
                    f"{key} = {value:g}" if not value.ndim else f"{key} = {value.tolist()}"
                )
        region = Region(self.density, tuple(intervals)) if intervals else None
        return Hypothesis(role, " and ".join(words), fixed, region)

    def _whole(self, name: str) -> bool:
        return self.values[name].dtype.kind != "f"

    def _may_have_atoms(self, name: str) -> bool:
        if self._whole(name) or name in self.density.graphs.free:
            return self._whole(name)
        return may_have_atoms(self.density.node(name), self.density.discrete)

    @cached_property
    def _starts(self) -> Array:
        count = min(DRAWS_FOR_ATOMS, 2**22 // (self.density.size + 1))
        return self.density.starts(count, np.random.default_rng(0))

    def _is_an_atom(self, name: str, value: float) -> bool:
        """Whether the value may have a probability of its own."""
        if self._whole(name) or is_stepwise(self.density.node(name), self.density.discrete):
            return True
        values = self.density.values([name], self._starts)[name]
        at_value = np.isclose(values, value, ROUNDING, 0).any(axis=0)
        return self._may_have_atoms(name) and bool(at_value.all())

    def _holding_its_ends(self, interval: Interval) -> Interval:
        """The interval, widened to hold the atoms that only rounding puts beyond its ends."""
        values = self.density.labels.values([interval.label], self._starts)[interval.label]
        ends = np.array([interval.low, interval.high])
        reach = np.minimum(ROUNDING * np.abs(ends), 0.25)
        # Zero has no size to go by. An atom is taken for it, as 0.1 * 3 - 0.3 is, if the
        # quantity's next size is many decades larger.
        sizes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
        below_a_gap = sizes[:-1][(sizes[:-1] < ROUNDING * sizes[1:]) & (sizes[:-1] < ROUNDING)]
        if len(below_a_gap) == 1:
            reach[ends == 0] = 2 * below_a_gap[0]
        return replace(interval, low=ends[0] - reach[0], high=ends[1] + reach[1])

    def _point(self, key: str, name: str, claim: Any, shape: tuple[int, ...]) -> Array:
        try:
            value = np.asarray(claim, dtype=float)
            usable = bool(np.isfinite(np.broadcast_to(value, shape)).all())
        except TypeError, ValueError:
            usable = False
        if not usable:
            raise BayescheckError(
                f"The hypothesis gives {key!r} the value {claim!r}. Give a finite number, an array "
                f"of its shape {shape}, or an interval as a tuple (low, high)."
            )
        if self._whole(name) and (value != np.round(value)).any():
            raise BayescheckError(
                f"{key!r} is discrete and cannot equal {claim!r}. Give a whole number."
            )
        return value

    def _function(self, function: Condition, role: str) -> Hypothesis:
        region = Region(self.density, function=function)
        try:
            inside = np.asarray(region(self.values))
            outcome = f"returned {inside.dtype} values of shape {inside.shape}"
            usable = inside.dtype == bool and inside.shape == (TRIAL_DRAWS,)
        except (ValueError, IndexError, TypeError) as error:
            outcome, usable = f"raised {type(error).__name__} ({error})", False
        if not usable:
            raise BayescheckError(
                f"On {TRIAL_DRAWS} draws, the function given as `{role}` {outcome}. It must return "
                "True or False for each draw. Draws lie along the first axis, so write p['b[0]'] "
                "or p['b'][:, 0], and join conditions with & and |, as in (a < b) & (b < c)."
            )
        return Hypothesis(role, _function_text(function) or f"the {role} region", region=region)


def _function_text(function: Condition) -> str | None:
    """A function's name, or a lambda's own words: "a < b" for `lambda p: p["a"] < p["b"]`."""
    name = getattr(function, "__name__", None)
    if name != "<lambda>":
        return name
    code = function.__code__
    try:
        tree = ast.parse("".join(inspect.findsource(function)[0]))
        (found,) = (
            each
            for each in ast.walk(tree)
            if isinstance(each, ast.Lambda) and each.lineno == code.co_firstlineno
        )
    except OSError, SyntaxError, ValueError:
        return None
    return re.sub(rf"\b{code.co_varnames[0]}\['(.*?)'\]", r"\1", ast.unparse(found.body))


def _place(label: str, density: Density) -> tuple[str, tuple[int, ...]]:
    """A variable's name and the index of one element."""
    name, position = density.labels.place(label)
    return name, tuple(map(int, np.unravel_index(position, density.node(name).shape)))


def _ends(key: str, claim: Any) -> tuple[float, float]:
    try:
        low, high = claim
        low, high = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    except TypeError, ValueError:
        low = high = np.nan
    if not low <= high or (np.isinf(low) and np.isinf(high)):
        raise BayescheckError(
            f"The hypothesis gives {key!r} the interval {claim!r}. Write it as (low, high), with "
            "low below high and at least one of them finite."
        )
    return low, high
