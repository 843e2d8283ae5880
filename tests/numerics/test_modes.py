import numpy as np
import pytest
from scipy import stats

from bayescheck.numerics.modes import find_modes


@pytest.mark.parametrize("size", [1, 3, 15, 40])
def test_a_normals_mode_has_its_mean_covariance_and_mass(size):
    rng = np.random.default_rng(size)
    root = np.diag(10 ** rng.uniform(-1, 1, size)) @ (
        np.eye(size) + 0.1 * rng.normal(size=(size, size))
    )
    normal = stats.multivariate_normal(rng.normal(size=size), root @ root.T)
    precision = np.linalg.inv(normal.cov)
    [mode] = find_modes(
        lambda x: np.atleast_1d(normal.logpdf(x)) + 7,
        rng.normal(0, 3, (64, size)),
        gradient=lambda x: (normal.mean - x) @ precision,
    )
    assert mode.distances(normal.mean[None])[0] < 1e-3
    np.testing.assert_allclose(mode.root.T @ precision @ mode.root, np.eye(size), atol=1e-3)
    assert mode.log_mass == pytest.approx(7, abs=1e-3)


def test_separate_modes_come_in_order_of_mass_and_not_of_height():
    wide, narrow = stats.multivariate_normal([-6, 0], 1), stats.multivariate_normal([6, 3], 0.01)
    modes = find_modes(
        lambda x: np.atleast_1d(
            np.logaddexp(np.log(0.8) + wide.logpdf(x), np.log(0.2) + narrow.logpdf(x))
        ),
        np.random.default_rng(0).normal(0, 5, (4096, 2)),
    )
    assert [np.exp(each.log_mass) for each in modes] == pytest.approx([0.8, 0.2], abs=1e-3)
