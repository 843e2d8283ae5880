"""Each factorisation and solve against NumPy's dense ones."""

import numpy as np
import pytest
from scipy import sparse

from bayescheck.numerics.linalg.arrowhead import Arrow
from bayescheck.numerics.linalg.triangular import (
    cholesky_or_nan,
    solve_lower,
    solve_lower_transposed,
)


def positive_definite(rng, *shape):
    roots = rng.normal(size=(*shape, shape[-1] + 2))
    return roots @ roots.swapaxes(-1, -2)


@pytest.mark.parametrize("size", [1, 3, 20])
def test_a_bad_matrix_spoils_no_other_factor(size):
    matrices = positive_definite(np.random.default_rng(0), 40, size)
    bad = np.arange(40) % 3 == 0
    expected = np.linalg.cholesky(matrices)
    matrices[bad, -1, -1] = -1
    factors = cholesky_or_nan(matrices)
    assert np.isnan(factors[bad]).all()
    np.testing.assert_allclose(factors[~bad], expected[~bad], atol=1e-10)


def test_triangular_solves():
    rng = np.random.default_rng(1)
    factors, right = np.linalg.cholesky(positive_definite(rng, 4, 5)), rng.normal(size=(4, 5, 2))
    np.testing.assert_allclose(solve_lower(factors, right), np.linalg.solve(factors, right))
    np.testing.assert_allclose(
        solve_lower_transposed(factors, right), np.linalg.solve(factors.swapaxes(1, 2), right)
    )


def band_and_border(width, border, rng, size=40):
    """A shuffled precision matrix with that pattern, and its factors."""
    rows, columns = np.indices((size, size))
    pattern = (abs(rows - columns) <= width) | (np.maximum(rows, columns) >= size - border)
    matrix = rng.uniform(0.2, 1, (size, size)) * pattern
    matrix += matrix.T + np.diag(4.0 * pattern.sum(axis=1))
    order = rng.permutation(size)
    matrix = matrix[np.ix_(order, order)]
    arrow = Arrow(sparse.csr_array(matrix != 0))
    entries, lower = np.zeros((1, arrow.entries)), np.nonzero(np.tril(matrix))
    entries[0, arrow.places(*lower)] = matrix[lower]
    return matrix, arrow, arrow.factored(entries)


@pytest.mark.parametrize(("width", "border"), [(0, 0), (0, 3), (1, 0), (2, 2), (0, 40)])
def test_a_sparse_factor_gives_the_determinant_and_the_inverse(width, border):
    matrix, arrow, factors = band_and_border(width, border, np.random.default_rng(2))
    assert (arrow.width, arrow.border) == (width, border) or border == 40
    assert 2 * factors.log_root[0] == pytest.approx(np.linalg.slogdet(matrix)[1])
    inverse = factors.colour(factors.whiten(np.eye(len(matrix))[None]))[0]
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-13)


def test_takahashis_equations_give_the_inverse_near_its_diagonal():
    matrix, arrow, factors = band_and_border(2, 0, np.random.default_rng(3))
    inverse = np.linalg.inv(matrix)[np.ix_(arrow.order, arrow.order)]
    found = factors.near_diagonal(4)[0]
    for offset in range(5):
        np.testing.assert_allclose(
            found[: 40 - offset, offset], np.diag(inverse, offset), atol=1e-14
        )
