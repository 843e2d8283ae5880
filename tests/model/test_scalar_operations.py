"""Every scalar operation of PyTensor, over every dtype, against its own Python implementation."""

import itertools

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type import discrete_dtypes

import bayescheck as bc
from bayescheck.expr import nodes
from bayescheck.expr.pointwise import truth
from bayescheck.expr.program import Program
from bayescheck.model.translation.fallback import Unsupported
from bayescheck.model.translation.lowering import Lowering

OPERATIONS = {
    f"{type(op).__name__} {getattr(op, 'o_type', '')}".strip(): op
    for module in (ps.basic, ps.math)
    for op in vars(module).values()
    if isinstance(op, ps.ScalarOp)
}
DTYPES = [*discrete_dtypes, "float32", "float64"]
FLOATS = [-1e30, -40, -2.5, -1, -0.5, -1e-20, 0, 1e-20, 0.1, 0.3, 0.5, 1, 2.5, 3, 40, 1e30]


def values(dtype, rng):
    if dtype.startswith("float"):
        return np.array([*rng.permutation(FLOATS), *rng.normal(0, 3, 16)], dtype)
    # Whole numbers are held as floats, so 64 bits are exact only up to 2**53.
    extremes = [0, 1, 2, 3, 6] if "64" in dtype else [0, 1, 2, -1, -3, 100, 127, 255, 30_000]
    return rng.choice(extremes + [-1, -3] * (dtype == "int64"), 32).astype(dtype)


def test_every_class_has_an_instance_here():
    def leaves(kind):
        return set().union(*map(leaves, kind.__subclasses__())) or {kind}

    own = {kind for kind in leaves(ps.ScalarOp) if kind.__module__.startswith("pytensor.scalar")}
    with_inner_graphs = {kind for kind in own if issubclass(kind, ps.basic.ScalarInnerGraphOp)}
    assert own - with_inner_graphs <= set(map(type, OPERATIONS.values()))


def signatures(op):
    arity = op.nfunc_spec[1] if getattr(op, "nfunc_spec", None) else op.nin if op.nin > 0 else 2
    alike = [(dtype,) * arity for dtype in DTYPES]
    mixed = itertools.permutations(["bool", "int8", "int64", "float64"], arity)
    return dict.fromkeys([*alike, *mixed])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_gives_pytensors_values_or_is_left_to_it(name):
    op, rng, compared = OPERATIONS[name], np.random.default_rng(0), 0
    for dtypes in signatures(op):
        inputs = [pt.vector(dtype=dtype, shape=(32,)) for dtype in dtypes]
        arrays = [values(dtype, rng) for dtype in dtypes]
        try:
            node, cell = Elemwise(op).make_node(*inputs), [None]
            node.op.perform(node, arrays, [cell])
        except TypeError, ValueError, NotImplementedError, ArithmeticError:
            continue  # PyTensor does not take these dtypes or values.
        columns = {}
        for place, each in enumerate(inputs):
            column = nodes.columns(slice(32 * place, 32 * place + 32), (32,))
            columns[each] = truth(column) if each.dtype == "bool" else column
        compared += 1
        try:
            ours = Lowering(columns.get).translate(node.outputs[0])
        except Unsupported:
            assert node.outputs[0].dtype.startswith("complex")
            continue
        found = Program([ours])(np.concatenate(arrays, dtype=float)[None])[0][:, 0]
        expected, dtype = cell[0], node.outputs[0].dtype
        # Narrow floats are promoted, and whole numbers have no value for a division by zero.
        narrow = any(each in ("float16", "float32") for each in (dtype, *dtypes))
        defined = np.isfinite(found) if not dtype.startswith("float") else np.ones(32, bool)
        if narrow or not dtype.startswith("float"):
            defined &= np.all([np.abs(each.astype(float)) < 1e9 for each in arrays], axis=0)
        if narrow:
            defined &= np.abs(expected) < 1e4
        if dtype == "uint64":
            defined &= expected < 2**53
        tolerance = 2e-2 if dtype == "float16" else 1e-4 if narrow else 1e-12
        np.testing.assert_allclose(
            found[defined], expected[defined], tolerance, tolerance * narrow, err_msg=f"{dtypes}"
        )
    assert compared


class Exp(ps.UnaryScalarOp):
    """Not PyTensor's, whatever its name."""

    resolve_dtypes = ps.Exp.resolve_dtypes

    def impl(self, x):
        return 2 * x


def test_an_unknown_operation_is_not_guessed_from_its_name():
    with pm.Model():
        doubled = Elemwise(Exp())(pm.Normal("a"))
        pm.Normal("y", doubled, observed=1.0)
        posterior = bc.exact()
    assert not posterior.density.compiled
    assert posterior["a"].mean() == pytest.approx(0.4)
