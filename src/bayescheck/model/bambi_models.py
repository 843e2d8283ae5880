"""A Bambi model as a PyMC model whose variables mean what they do in Bambi's own draws.

Bambi samples with centred predictors, and afterwards moves each intercept back by their means
times their coefficients. Here the intercept is the moved one from the start, so its prior moves.
"""

import copy
import warnings
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.model.fgraph import (
    fgraph_from_model,
    model_free_rv,
    model_from_fgraph,
)


def is_bambi(model: Any) -> bool:
    return any(kind.__module__ == "bambi.models" for kind in type(model).__mro__)


def as_pymc(model: Any) -> pm.Model:
    if not model.built:
        model = copy.copy(model)
        model.build()
    inner = model.backend.model
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected variables likely created by GP")
        fgraph, copies = fgraph_from_model(inner, inlined_views=True)
    for component in model.backend.distributional_components.values():
        if component.design_matrix_without_intercept is not None:
            terms = [component.component.intercept_term, *component.component.common_terms.values()]
            intercept, *slopes = (copies[inner[each.alias or each.name]] for each in terms)
            means = component.design_matrix_without_intercept.mean(axis=0)
            shape = tuple(len(inner.coords[dim]) for dim in intercept.owner.op.dims)
            coefficients = pt.concatenate([each.reshape((-1, *shape)) for each in slopes])
            _move(fgraph, intercept, pt.tensordot(means, coefficients, 1), shape)
    converted = model_from_fgraph(fgraph, mutate_fgraph=True)
    # Bambi's draws leave out the response's parameters, which have a value for each row.
    for each in list(converted.deterministics):
        if "__obs__" in converted.named_vars_to_dims.get(each.name, ()):
            converted.deterministics.remove(each)
    return converted


def _move(fgraph: Any, centred: Any, shift: Any, shape: tuple[int, ...]) -> None:
    op, prior = centred.owner.op, centred.owner.inputs[0]
    rv = pm.CustomDist.dist(
        shift, dist=lambda shift, size: change_dist_size(prior, shape) - shift, shape=shape
    )
    intercept = model_free_rv(rv, rv.type(name=op.name), None, op.name, *op.dims)
    place = fgraph.outputs.index(centred)
    fgraph.replace(centred, centred.type.filter_variable(intercept + shift), import_missing=True)
    fgraph.change_node_input(fgraph.get_output_client(place)[0], 0, intercept, check=False)
