"""A model's data: checking them, and swapping them without touching the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayescheck.core.errors import BayescheckError
from bayescheck.model.graphs import Graphs
from bayescheck.model.translation.lowering import Lowering


def require_whole_counts(graphs: Graphs, lower: Lowering) -> None:
    """PyMC would read an observed count of 2.7 as 2, without a word."""
    for name, value in graphs.observed.items():
        if value.dtype.startswith("float") or value.owner is None:
            continue
        if type(getattr(value.owner.op, "scalar_op", None)).__name__ == "Cast":
            given = lower(value.owner.inputs[0])
            if given.fixed and not given.boolean and (broken := given.value % 1 != 0).any():
                raise BayescheckError(
                    f"{name!r} takes whole numbers, but its data hold "
                    f"{given.value[broken].flat[0]:g}. Correct the data, or use a continuous "
                    "distribution."
                )


def replaced(
    model: Any, shared: Mapping[Any, Any], coords: Mapping[str, Any], data: Mapping[str, Any]
) -> tuple[dict[Any, Any], dict[str, Any]]:
    """The shared values and coords that `pm.set_data(data)` would lead to."""
    shared, coords = dict(shared), dict(coords)
    for name, given in data.items():
        variable = model.named_vars.get(name)
        if variable not in shared:
            known = ", ".join(repr(each.name) for each in model.data_vars) or "none"
            raise BayescheckError(
                f"The model has no pm.Data called {name!r} (it has: {known}). "
                "Wrap the data that change in pm.Data."
            )
        shared[variable] = value = _converted(name, given, variable)
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), value.shape, strict=False):
            if model.dim_lengths.get(dim) in shared:
                shared[model.dim_lengths[dim]] = np.array(length)
            if dim in coords and len(coords[dim]) != length:
                del coords[dim]
    return shared, coords


def _converted(name: str, given: Any, variable: Any) -> Any:
    try:
        value = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise BayescheckError(f"The data for {name!r} are not numbers: {error}.") from error
    if value.ndim != variable.ndim:
        raise BayescheckError(
            f"The data for {name!r} have {value.ndim} dimensions, but the model expects "
            f"{variable.ndim}. Give them the layout that the model was built with."
        )
    if np.isnan(value).any():
        raise BayescheckError(f"The data for {name!r} have missing values. Drop those rows.")
    if variable.dtype.startswith("float"):
        return value
    if (broken := value % 1 != 0).any():
        raise BayescheckError(
            f"{name!r} was built from whole numbers, but the new data hold "
            f"{value[broken].flat[0]:g}. Correct the data, or build the model from floats."
        )
    return value.astype(bool if variable.dtype == "bool" else np.int64)
