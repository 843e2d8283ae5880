"""What comparisons and long runs need to read from a model's graph."""

import re
from typing import Any

import numpy as np
from pymc.logprob.utils import ParameterValueError
from pytensor.graph import Constant, ancestors

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError
from bayescheck.core.journal import digest
from bayescheck.expr import nodes
from bayescheck.expr.program import Program
from bayescheck.model import witness
from bayescheck.model.density import Density

COUNTS_OF_TRIALS = ("binomial", "beta_binomial")


def trials(density: Density) -> dict[str, Array]:
    """The known numbers of trials behind observed counts of successes. They are data too."""
    found = {}
    for name in density.observed:
        node = density.graphs.random[name].owner
        if getattr(node.op, "name", None) in COUNTS_OF_TRIALS:
            count = density.lower(node.op.dist_params(node)[0])
            if count.fixed:
                found[name] = count.value
    return found


def pointwise_log_likelihood(density: Density, points: Array) -> Array:
    """The log density of each observation at each point, as (count, observations)."""
    terms = nodes.concat(node for name in density.observed for node in density.factor(name))
    return Program([terms])(points)[0].T


def rules_out_its_data(density: Density, probes: Array) -> bool:
    """Whether an observed variable that depends on no parameter has probability zero.

    A distribution that is zero at all `probes` because its own parameters are invalid is refused.
    """
    if np.isfinite(density.log_density(probes)).any():
        return False
    witness.witnessed(density, lambda: witness.confirm(density, probes))
    zero = [name for name in density.factors if np.isneginf(density.evaluate([name], probes)).all()]
    for name in zero:
        _require_valid_parameters(density, name)
    return any(name in density.observed and not density.graphs.parents[name] for name in zero)


def _require_valid_parameters(density: Density, name: str) -> None:
    model = density.model
    start = model.initial_point(0) if model.free_RVs else {}
    values = {each: start[each.name] for each in model.value_vars}
    try:
        with np.errstate(all="ignore"):
            density.graphs.logps[name].eval(values, mode="FAST_COMPILE", on_unused_input="ignore")
    except ParameterValueError as error:
        raise BayescheckError(
            f"The hypothesis gives {name!r} a parameter that it cannot have: it needs "
            f"{str(error).splitlines()[0]}. Choose a value within that range."
        ) from None


def fingerprint(density: Density) -> list[Any]:
    """What tells this model from another, the same in every process that builds it."""
    graphs = density.graphs
    parts = {
        digest(each.data)
        if isinstance(each, Constant)
        else re.sub(r"0x\w+", "", str(each.owner.op if each.owner else each.name))
        for each in ancestors([*graphs.pymc_logps.values(), *graphs.deterministics.values()])
    }
    probes = density.log_density(density.starts(4, np.random.default_rng(0)))
    values = [f"{each:.8g}" for each in probes]
    return [sorted(parts), values, density.describe(), density.data, density.coords]
