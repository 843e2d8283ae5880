"""Every claim in the table of operations, against the operation's own kernel."""

import numpy as np
import pytest

from bayescheck.expr import nodes
from bayescheck.expr.opspecs import SPECS, Curvature
from bayescheck.expr.pointwise import apply
from bayescheck.expr.program import Program

LISTED = [name for name, each in SPECS.items() if each.kernel and not each.takes_booleans]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def inputs_of(name):
    """Leaves, and points along a line on which only the first of them moves."""
    arity = getattr(SPECS[name].kernel, "nin", 1)
    leaves = [nodes.columns(slice(k, k + 1), ()) for k in range(arity)]
    return leaves, np.column_stack([np.linspace(-np.pi, np.e, 400), np.full(400, 1.3)][:arity])


def values(node, points):
    return Program([apply("add", node, 0.0)])(points)[0].astype(float)


@pytest.mark.parametrize("name", [name for name in LISTED if SPECS[name].slopes])
def test_slopes_match_differences(name):
    leaves, points = inputs_of(name)
    for place, rule in enumerate(SPECS[name].slopes):
        step = 1e-6 * np.eye(len(leaves))[place]
        ahead, behind = (SPECS[name].kernel(*(points + each).T) for each in (step, -step))
        defined = np.isfinite(ahead - behind)
        assert defined.sum() > 100
        slopes = values(rule(apply, apply(name, *leaves), *leaves), points)
        np.testing.assert_allclose(slopes[defined], (ahead - behind)[defined] / 2e-6, 1e-6, 1e-8)


@pytest.mark.parametrize("name", LISTED)
def test_ranges_curvature_and_switches_hold(name):
    spec, (leaves, points) = SPECS[name], inputs_of(name)
    y = spec.kernel(*points.T).astype(float)
    assert (np.diff(y[points[:, 0] > spec.rising_above]) >= 0).all()
    assert not spec.positive or (y > 0).all()
    assert not spec.bounds or (spec.bounds[0] <= y.min() and y.max() <= spec.bounds[1])
    assert not spec.stepwise or len(np.unique(y)) < 10
    for given, implied in spec.curvature.items():
        # The line is affine, and its exponential has an affine log.
        moved = y if given in Curvature.AFFINE else spec.kernel(np.exp(points[:, 0]))
        bends = np.diff(moved if implied in Curvature.AFFINE else np.log(moved), 2)
        sign = 1 if implied in Curvature.CONVEX | Curvature.LOG_CONVEX else -1
        assert np.nanmin(sign * bends) > -1e-12
    if rule := spec.jump or spec.kink:
        crossed = np.diff(values(rule(apply, apply(name, *leaves), *leaves), points) > 0)
        # These are linear between their switches.
        breaks = np.flatnonzero(np.abs(np.diff(y, 2)) > 1e-9)
        assert len(breaks) and (crossed[breaks] | crossed[breaks + 1]).all()


@pytest.mark.parametrize("inner", ["sin", "cos", "sigmoid", "floor"])
def test_a_proved_range_holds_the_values(inner):
    for name in LISTED:
        leaves, points = inputs_of(name)
        node = apply(name, *(apply(inner, leaf) for leaf in leaves))
        y = values(node, points)
        assert not (y < node.low).any() and not (y > node.high).any(), name
