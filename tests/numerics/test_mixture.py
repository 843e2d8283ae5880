import numpy as np
import pytest
from scipy import special, stats

from bayescheck.numerics.proposals.mixture import Mixture

FACTORS = np.array([[[1.0, 0], [0.5, 0.4]], [[0.3, 0], [0, 2]]])
MIXTURE = Mixture(np.array([0.3, 0.7]), np.array([[-8.0, 0], [8, 1]]), FACTORS, 9.0)


def test_the_density_is_a_mixture_of_students():
    points = np.random.default_rng(0).normal(0, 8, (50, 2))
    parts = [
        np.log(weight) + stats.multivariate_t(centre, factor @ factor.T, 9).logpdf(points)
        for weight, centre, factor in zip(MIXTURE.weights, MIXTURE.centres, FACTORS, strict=True)
    ]
    np.testing.assert_allclose(MIXTURE.log_density(points), special.logsumexp(parts, axis=0))


def test_draws_follow_it_and_a_fit_to_them_finds_its_components():
    count = 8000
    draws = MIXTURE.from_uniform(np.random.default_rng(1).random((count, 4)))

    def cdf(x):
        return 0.3 * stats.t(9, -8, 1).cdf(x) + 0.7 * stats.t(9, 8, 0.3).cdf(x)

    assert stats.kstest(draws[:, 0], cdf).pvalue > 1e-3
    fitted = Mixture.fit(draws, components=2, freedom=9.0)
    order = fitted.centres[:, 0].argsort()
    assert fitted.weights[order] == pytest.approx(MIXTURE.weights, abs=4 * np.sqrt(0.21 / count))
    errors = np.linalg.norm(FACTORS, axis=2) * np.sqrt(9 / 7 / count / MIXTURE.weights[:, None])
    assert (np.abs(fitted.centres[order] - MIXTURE.centres) < 4 * errors).all()
