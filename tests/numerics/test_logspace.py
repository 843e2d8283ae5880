import numpy as np
from scipy import special

from bayescheck.numerics.logspace import log_sum, log_sums, representatives, resample


def test_sums_in_logs_neither_overflow_nor_mind_zeros():
    logs = np.random.default_rng(0).normal(0, 1000, (4, 6))
    logs[0], logs[1, 2] = -np.inf, -np.inf
    expected = special.logsumexp(logs, axis=1)
    np.testing.assert_allclose(log_sum(logs, axis=1), expected)
    np.testing.assert_allclose(log_sums(logs.ravel(), np.arange(4).repeat(6), 4), expected)


def test_systematic_resampling_is_within_one_of_each_rows_share():
    rng = np.random.default_rng(1)
    weights = rng.dirichlet(np.full(30, 0.3))
    counts = np.bincount(resample(np.log(weights), 500, rng), minlength=30)
    assert np.abs(counts - 500 * weights).max() < 1
    rows, shares = representatives(weights, 500)
    assert np.abs(shares - weights[rows]).max() < 1 / 500
