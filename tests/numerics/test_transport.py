"""The fitted proposals are densities, and follow the shapes that they are meant to."""

import numpy as np
import pytest
from scipy import special, stats

from bayescheck.numerics.proposals.sobol_streams import SobolStreams
from bayescheck.numerics.proposals.transport import Transport
from bayescheck.numerics.proposals.transport_layers import Weights


def fitted(points, scores=None):
    return Transport.fit(
        points, Weights(np.full(len(points), 1 / len(points)), len(points)), scores
    )


def funnel(rng, size):
    log_sd = rng.normal(size=(4000, 1))
    points = np.hstack([3 + np.exp(log_sd) * rng.normal(size=(4000, size)), log_sd])
    log_density = stats.norm.logpdf(points[:, :-1], 3, np.exp(log_sd)).sum(axis=1)
    return points, log_density + stats.norm.logpdf(log_sd[:, 0])


@pytest.mark.parametrize("size", [1, 3, 12])
def test_the_map_inverts_and_its_volume_is_its_jacobian(size):
    rng = np.random.default_rng(size)
    transport = fitted(funnel(rng, size)[0])
    base = rng.normal(size=(size + 1, 50))
    points, log_volume = transport.from_base(base)
    back, same_volume = transport.to_base(points)
    np.testing.assert_allclose(back, base, atol=1e-7)
    np.testing.assert_allclose(same_volume, log_volume, atol=1e-7)
    steps = 1e-5 * np.eye(size + 1)
    ahead, behind = (transport.from_base(base[:, :1] + each)[0] for each in (steps, -steps))
    assert np.linalg.slogdet((ahead - behind) / 2e-5)[1] == pytest.approx(log_volume[0], abs=1e-5)


def test_it_follows_a_funnel():
    rng = np.random.default_rng(0)
    transport = fitted(funnel(rng, 20)[0])
    points, log_density = funnel(rng, 20)
    # The best Normal is 20 nats away.
    assert np.mean(log_density - transport.log_density(points)) < 0.25


def test_scores_fit_a_normal_that_the_points_alone_cannot():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(100, 100)) * 10 ** rng.uniform(-3, 3, (100, 1))
    base, fresh = rng.normal(size=(2, 1000, 100))
    transport = fitted(base @ root.T, -base @ np.linalg.inv(root))
    log_density = stats.norm.logpdf(fresh).sum(axis=1) - np.linalg.slogdet(root)[1]
    # A covariance from the points alone is d^2 / 4n = 2.5 nats away.
    assert np.mean(log_density - transport.log_density(fresh @ root.T)) < 0.75


def test_each_sobol_stream_is_even_and_differs_from_the_next():
    streams = SobolStreams(3, 4, np.random.default_rng(0))
    uniforms = np.concatenate([streams.take(32).reshape(4, 32, 3) for _ in range(2)], axis=1)
    cells = np.sort((uniforms * 64).astype(int), axis=1)
    assert (cells == np.arange(64)[:, None]).all()
    assert len(np.unique(special.ndtri(uniforms).sum(axis=1))) == 12
