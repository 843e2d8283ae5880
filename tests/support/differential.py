"""Our density beside PyMC's, which PyTensor's own Python linker evaluates."""

import numpy as np
import pymc as pm
import pytensor
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile import Mode
from pytensor.graph.rewriting.basic import in2out

from bayescheck.model import witness

PLAIN = Mode("py", None)


def pymc_values(density, graphs, points):
    """Each graph at each point, as lists. A failed check of a parameter gives -inf."""
    # CAR sums a scalar along an axis, which only a rewrite makes possible.
    families = [row[2].partition("(")[0] for row in density.describe()]
    graphs = pytensor.graph.rewrite_graph(
        graphs,
        include=("canonicalize",) if "CAR" in families else (),
        custom_rewrite=in2out(local_check_parameter_to_ninf_switch),
        clone=True,
    )
    inputs = [density.graphs.free[each.name].value for each in density.variables]
    function = pytensor.function(inputs, graphs, mode=PLAIN, on_unused_input="ignore")
    shapes = [density.lower(each).shape for each in inputs]
    with np.errstate(all="ignore"):
        return [
            function(
                *(
                    point[variable.columns].reshape(shape).astype(value.dtype)
                    for variable, shape, value in zip(
                        density.variables, shapes, inputs, strict=True
                    )
                )
            )
            for point in points
        ]


def extreme_points(density, rng, count=24):
    """Prior draws, each with one variable moved far out."""
    points = density.starts(count, rng)
    for point, variable in zip(points, rng.choice(density.variables, count), strict=True):
        size = len(variable.indices)
        point[variable.columns] = np.round(rng.normal(size=size) * rng.choice([3, 30, 300]))
    return points


def draws(rv, count, seed=0):
    return pm.draw(rv, count, random_seed=seed, mode=PLAIN)


def assert_witness_agrees(density, seed=0):
    rng = np.random.default_rng(seed)
    points = np.vstack([density.starts(8, rng), extreme_points(density, rng)])
    witness.confirm(density, points)
    witness.confirm_values(density, points)
