"""A few of the graphs of benchmarks/fuzz.py, against PyTensor's Python linker and the witness."""

import numpy as np
import pytensor
import pytest
from differential import assert_witness_agrees, pymc_values
from random_graphs import random_model

from bayescheck.model.density import Density


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(30))
@pytensor.config.change_flags(mode="FAST_COMPILE")  # So few points are not worth compiling.
def test_a_random_graph_has_pymcs_density(seed):
    density = Density.of(random_model(seed))
    points = density.starts(4, np.random.default_rng(seed))
    expected = [row[0].sum() for row in pymc_values(density, [density.graphs.logps["y"]], points)]
    # Functions of booleans are in single precision.
    np.testing.assert_allclose(density.terms(["y"])(points), expected, rtol=1e-5)
    assert_witness_agrees(density)
