"""What we assume of our dependencies beyond their public interface. Each test names one thing."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from bayescheck.model import families, private, supports
from bayescheck.model.graphs import _NO_FIXED_LIKELIHOOD
from bayescheck.model.translation import indexing, operations


def test_default_transform():
    rv = pm.HalfNormal.dist()
    assert private.default_transform(rv.owner.op, rv) is pm.distributions.transforms.log


def test_classes_of_hurdles_and_covariance_factors():
    assert isinstance(pm.HurdleGamma.dist(0.5, 1, 1).owner.op, private.HurdleRV)
    scales = pm.Exponential.dist(1)
    factor = pm.LKJCholeskyCov.dist(n=2, eta=1, sd_dist=scales, compute_corr=False)
    assert isinstance(factor.owner.op, private.LKJCholeskyCovRV)
    assert type(factor.owner.inputs[-1].owner.op) is type(scales.owner.op)


def test_printed_family():
    assert private.printed_family(pm.Binomial.dist(3, 0.5).owner.op) == "Binomial"


def test_pymc_writes_the_normal_tail_as_we_recognise_it():
    graph = pm.logcdf(pm.Normal.dist(), pt.scalar())
    found = map(private.normal_tail_argument, pytensor.graph.ancestors([graph]))
    assert any(each is not None for each in found)


def test_numba_function():
    x = pt.dvector()
    function = private.numba_function(pytensor.function([x], (2 * x).sum(), mode="NUMBA"))
    assert function(np.ones(3))[0] == 6


def _subclasses(kind):
    return {kind.__name__}.union(*map(_subclasses, kind.__subclasses__()))


@pytest.mark.parametrize(
    "names",
    [
        families._IMPROPER + families._UNNORMALISED + families._WITH_ATOMS,
        families._ONE_TO_ONE,
        [*supports._COUNTS, *supports._TOTALS],
        _NO_FIXED_LIKELIHOOD,
        operations._UNCHANGED | operations._REDUCTIONS | {*operations._COMPOSED},
        indexing._MOVE_FIRST,
    ],
)
def test_operations_that_we_know_by_name_still_have_those_names(names):
    assert set(names) - _subclasses(pytensor.graph.Op) == set()
