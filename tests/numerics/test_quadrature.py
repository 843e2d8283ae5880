"""Each rule against integrals that are known in closed form."""

import numpy as np
import pytest
from scipy import special, stats

from bayescheck.numerics.modes import Mode
from bayescheck.numerics.quadrature.breakpoints import crossings
from bayescheck.numerics.quadrature.charts import Chart
from bayescheck.numerics.quadrature.histogram import Histograms
from bayescheck.numerics.quadrature.integrand import (
    Budget,
    Integrand,
    Switches,
    Unbounded,
    Unconfirmed,
)
from bayescheck.numerics.quadrature.integrate import integrate
from bayescheck.numerics.quadrature.lattice import Lattice
from bayescheck.numerics.quadrature.panels import Panels
from bayescheck.numerics.quadrature.rejection import Sampler
from bayescheck.numerics.quadrature.single_peak import single_peak_rule

LOG_TAU = np.log(2 * np.pi)


def integrand(log_density, size, kinks=None):
    return Integrand(
        log_density=log_density,
        size=size,
        cost=1e-7,
        starts=lambda count: np.random.default_rng(0).normal(0, 3, (count, size)),
        searched=1024,
        concave=False,
        switches=kinks and Switches(lambda x: kinks(x).T, np.eye(size, dtype=bool)),
        margin=lambda x: np.full(len(x), np.inf),
        may_end=lambda x: np.zeros(len(x), bool),
        components=(),
        rounding=lambda x: 1e-15,
    )


def log_gamma(x):
    """The logs of independent Gamma(2) variables, whose integral is Gamma(2) = 1."""
    return (2 * x - np.exp(x.clip(max=700))).sum(axis=1)


def banana(x):
    return -(x[:, 0] ** 2 + (x[:, 1] - x[:, 0] ** 2) ** 2) / 2


def cauchy(x):
    return -1.5 * np.log1p((x**2).sum(axis=1))


def two_peaks(x):
    return np.logaddexp(stats.norm.logpdf(x, -4, 1), stats.norm.logpdf(x, 5, 0.2)).sum(axis=1)


SMOOTH = {
    "skewed": (log_gamma, 1, 0.0, 1e-9),
    "skewed in three": (log_gamma, 3, 0.0, 1e-6),
    "Normal in five": (lambda x: -(x**2).sum(axis=1) / 2, 5, 2.5 * LOG_TAU, 1e-4),
    "curved": (banana, 2, LOG_TAU, 1e-6),
    "heavy tails": (cauchy, 2, LOG_TAU, 1e-6),
    "four modes": (two_peaks, 2, np.log(4), 1e-6),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_the_error_covers_the_truth_and_meets_the_tolerance(name):
    log_density, size, expected, tolerance = SMOOTH[name]
    integral = integrate(integrand(log_density, size), tolerance, Budget(20))
    assert isinstance(integral.fine, Lattice)
    assert abs(integral.log_total - expected) <= integral.error <= tolerance


@pytest.mark.parametrize("size", [1, 2])
def test_panels_are_cut_at_kinks(size):
    def log_density(x):
        return -(x**2 / 2 + np.abs(x)).sum(axis=1)

    integral = integrate(integrand(log_density, size, kinks=lambda x: x), 1e-7, Budget(20))
    expected = size * (np.log(2) + 0.5 + LOG_TAU / 2 + special.log_ndtr(-1))
    assert isinstance(integral.fine, Panels)
    assert abs(integral.log_total - expected) <= integral.error <= 1e-7


def test_a_density_that_does_not_fall_off_is_refused():
    with pytest.raises(Unbounded):
        integrate(integrand(lambda x: -np.logaddexp(0, -x[:, 0]), 1), 1e-6, Budget(20))


def test_a_budget_ends_in_a_refusal():
    with pytest.raises(Unconfirmed, match="budget"):
        integrate(integrand(log_gamma, 5), 1e-4, Budget(1e-3))


def test_the_profile_and_the_draws_follow_the_density():
    integral = integrate(integrand(banana, 2), 1e-6, Budget(20))
    profile, t = integral.profile(0), np.linspace(-3, 3, 7)
    slopes = (profile.position(t + 1e-6) - profile.position(t - 1e-6)) / 2e-6
    logs = profile.log_density(t) - np.log(slopes) - stats.norm.logpdf(profile.position(t))
    assert np.ptp(logs) < 1e-4
    x, y = Sampler(integral).draws(5000, np.random.default_rng(0)).T
    assert min(stats.kstest(each, "norm").pvalue for each in (x, y - x**2)) > 1e-3


def test_one_peak_on_a_line_is_swept_and_two_are_not():
    scan = np.linspace(-60, 20, 801)
    rule = single_peak_rule(log_gamma, scan, lambda x: 1e-15)
    assert abs(rule.log_total) <= rule.error < 1e-9
    moments = special.digamma(2), np.sqrt(special.polygamma(1, 2))
    assert rule.moments(rule.nodes, rule.outer) == pytest.approx(moments)
    assert np.exp(rule.quantiles([0.1, 0.9])) == pytest.approx(stats.gamma(2).ppf([0.1, 0.9]), 1e-4)
    assert single_peak_rule(two_peaks, scan, lambda x: 1e-15) is None


def test_a_chart_inverts_and_its_cells_are_its_jacobian():
    root = np.array([[1.0, 0], [2, 0.1]])
    chart = Chart.around(
        [Mode(np.zeros(2), 0, root), Mode(np.array([9.0, 5]), 0, root / 30)], np.arange(2)
    )
    t = np.random.default_rng(0).normal(0, 6, (20, 2))
    points, log_cells = chart.to_points(t)
    np.testing.assert_allclose(chart.from_points(points)[0], t, atol=1e-9)
    slopes = [
        (chart.to_points(t + s)[0] - chart.to_points(t - s)[0]) / 2e-6 for s in 1e-6 * np.eye(2)
    ]
    np.testing.assert_allclose(np.linalg.slogdet(np.stack(slopes, 1))[1], log_cells, atol=1e-5)


def test_both_roots_of_a_dip_between_scanned_places_are_found():
    scan = np.arange(-3.0, 4)
    t = crossings(lambda _, t: ((t - 0.3) ** 2 - 0.01)[None], np.zeros(7, int), scan, 1)[1]
    assert np.setdiff1d(t, scan) == pytest.approx([0.2, 0.4])


def test_a_histogram_of_an_even_grid_gives_the_cdf():
    z = np.linspace(-6, 6, 241)
    values, weights = np.exp(z)[None], special.softmax(-(z**2) / 2)[None]
    histograms = Histograms(values, weights, 0.0, np.inf)
    histograms.absorb(histograms.binned(values[..., None], weights[..., None], lines=1))
    [knots], [masses] = histograms.tables()
    np.testing.assert_allclose(masses.cumsum(), stats.lognorm(1).cdf(knots[1:]), atol=2e-4)
