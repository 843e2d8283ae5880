"""A NumPy function of the draws as a PyTensor graph, where it can be written as one."""

from collections.abc import Callable, Mapping
from typing import Any

import pytensor.tensor as pt
from numpy.lib.mixins import NDArrayOperatorsMixin

PYTENSOR_NAMES = {
    "absolute": "abs",
    "divide": "true_div",
    "equal": "eq",
    "fabs": "abs",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "logical_and": "and_",
    "logical_not": "invert",
    "logical_or": "or_",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "neq",
    "power": "pow",
    "subtract": "sub",
}


def plain_tensor(variable: Any) -> Any:
    """The variable without the named dims that `pymc.dims` gives it."""
    return variable.values if hasattr(variable.type, "dims") else variable


def traced(function: Callable[[Mapping[str, Any]], Any], variables: Mapping[str, Any]) -> Any:
    """The graph of a function of batched values, for a batch of one; or None.

    The caller must confirm it on numbers: a function may treat a batch of one in its own way.
    """
    values = {name: _Traced(plain_tensor(each)[None]) for name, each in variables.items()}
    try:
        return function(values).tensor
    except Exception:
        # The function has already run on numbers, so it only uses something with no graph form.
        return None


def traced_condition(
    condition: Callable[[Mapping[str, Any]], Any], variables: Mapping[str, Any]
) -> Any:
    """As `traced`, for a function that is true or false of each point: a scalar graph, or None."""
    inside = traced(condition, variables)
    return inside[0] if inside is not None and (inside.dtype, inside.ndim) == ("bool", 1) else None


class _Traced(NDArrayOperatorsMixin):
    """A tensor that answers to NumPy's functions, and for which == compares elements."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.ndim = tensor.ndim

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        return self.__array_function__(ufunc, (), inputs, options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        twin = getattr(pt, PYTENSOR_NAMES.get(function.__name__, function.__name__))
        return _Traced(twin(*map(_bare, inputs), **options))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError("a graph has no values")

    def __getitem__(self, index: Any) -> _Traced:
        return _Traced(self.tensor[index])

    def __getattr__(self, method: str) -> Any:
        bound = getattr(self.tensor, method)
        return lambda *inputs, **options: _Traced(bound(*inputs, **options))

    def __bool__(self) -> bool:
        raise TypeError("a graph has no truth value")

    def __iter__(self) -> Any:
        raise TypeError("a graph has no length")


def _bare(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_bare(each) for each in value]
    return value.tensor if isinstance(value, _Traced) else value
