"""Deterministics with atoms, steps and poles; expectations; moments that do not exist."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import bayescheck as bc

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:bayescheck")
COIN = stats.beta(4, 8)
HITS = np.array([10, 16, 12, 9, 11])
ARMS = [stats.beta(1 + k, 101 - k) for k in HITS]
GRID = np.linspace(0, 1, 4001)


def assert_cdf(marginal, cdf, x, at_most):
    assert np.abs(marginal.cdf(x) - cdf(x)).max() <= marginal.cdf_error <= at_most
    np.testing.assert_allclose(marginal.sf(x), 1 - marginal.cdf(x), atol=1e-12)
    levels = np.linspace(0.01, 0.99, 50)
    quantiles = marginal.ppf(levels)
    assert (marginal.cdf(quantiles) >= levels - 1e-7).all()
    assert (marginal.cdf(quantiles - 1e-9 * abs(quantiles) - 1e-300) <= levels + 1e-6).all()


def assert_chance(found, right, sds):
    assert (np.abs(found - right) <= sds * np.sqrt(right * (1 - right))).all()


def coin(**deterministics):
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        pm.Binomial("y", 10, p, observed=pm.Data("heads", 3))
        for name, function in deterministics.items():
            pm.Deterministic(name, function(p))
    return model


def spike_and_slab():
    with pm.Model() as model:
        e = pm.Deterministic("e", pm.Bernoulli("z", 0.5) * pm.Normal("b"))
        pm.Normal("y", e, 1, observed=-1.0)
    return model


SLAB, SPIKE = stats.norm.pdf(-1, 0, 2**0.5), stats.norm.pdf(-1)
EFFECT = stats.norm(-0.5, 0.5**0.5)


def test_an_effect_that_may_be_switched_off():
    e, share = bc.exact(spike_and_slab())["e"], SLAB / (SLAB + SPIKE)
    assert e.sf(0) == pytest.approx(0.1140911, abs=1e-6)
    x = np.linspace(-3, 3, 61).round(1)
    assert_cdf(e, lambda x: share * EFFECT.cdf(x) + (1 - share) * (x >= 0), x, 1e-4)
    assert e.pmf(0) == pytest.approx(1 - share, abs=e.cdf_error)
    assert e.pdf(-1) == pytest.approx(share * EFFECT.pdf(-1), rel=2e-3)
    assert abs((e.rvs(10_000, random_state=0) == 0).mean() - (1 - share)) < 4 * 0.005


@pytest.mark.parametrize(
    ("function", "cdf"),
    [
        (lambda p: pt.maximum(p, 0.3), lambda x: COIN.cdf(x) * (x >= 0.3)),
        (lambda p: pt.clip(p, 0.2, 0.5), lambda x: np.maximum(COIN.cdf(x) * (x >= 0.2), x >= 0.5)),
        (lambda p: pt.floor(8 * p) / 8, lambda x: COIN.cdf((np.floor(8 * x) + 1) / 8)),
        (
            lambda p: pt.switch(p > 0.3, p + 1, p),
            lambda x: COIN.cdf(np.maximum(x - 1, np.minimum(x, 0.3))),
        ),
        (lambda p: abs(p - 0.3), lambda x: COIN.cdf(0.3 + x) - COIN.cdf(0.3 - x)),
    ],
)
def test_steps_and_kinks_in_one_parameter(function, cdf):
    q = bc.exact(coin(q=function))["q"]
    assert_cdf(q, cdf, np.arange(201) / 100, 1e-5)
    x = np.arange(0.5, 200_000) / 1e5
    mean, square = 2 * (1 - cdf(x)).mean(), 2 * (2 * x * (1 - cdf(x))).mean()
    sd = np.sqrt(square - mean**2)
    np.testing.assert_allclose([q.mean(), q.std()], [mean, sd], atol=1e-4 * sd)


def test_a_range_of_hundreds_of_decades():
    posterior = bc.exact(coin(q=lambda p: p**200))
    mean = np.exp(special.betaln(204, 8) - special.betaln(4, 8))
    assert posterior.summary().loc["q", "mean"] == pytest.approx(mean, rel=1e-4)
    assert_cdf(posterior["q"], lambda x: COIN.cdf(x**0.005), GRID[200::20] ** 200, 1e-5)


def test_atoms_of_closed_form_normals():
    with pm.Model():
        a, b = pm.Normal("a"), pm.Normal("b", 0.5, 2)
        pm.Normal("y", a, 1, observed=0.4)
        pm.Deterministic("q", pt.maximum(a, 0))
        pm.Deterministic("loss", pt.maximum(b - a, 0))
        pm.Deterministic("regret", pt.maximum(a, b) - a)
        posterior = bc.exact()
    assert posterior["q"].cdf(0) == pytest.approx(0.3886487, abs=1e-7)
    gap = stats.norm(0.3, 4.5**0.5)
    for label in ("loss", "regret"):
        assert_cdf(posterior[label], lambda x: gap.cdf(x) * (x >= 0), np.arange(-4, 20) / 4, 3e-3)
        assert posterior[label].mean() == pytest.approx(gap.expect(lb=0), abs=1e-4)


@pytest.fixture(scope="module")
def arms():
    with pm.Model():
        p = pm.Beta("p", 1, 1, shape=5)
        pm.Binomial("y", 100, p, observed=HITS)
        pm.Deterministic("loss", pt.maximum(p[1] - p[0], 0))
        return bc.exact()


def test_one_arm_against_another(arms):
    assert arms.expect(lambda p: p["p"][:, 1] > p["p"][:, 0]) == pytest.approx(0.8928798, abs=1e-7)
    assert_chance(arms.expect(lambda p: np.asarray(p["p"])[:, 1] > p["p"][:, 0]), 0.8928798, 1e-4)

    def cdf(x):
        return np.trapezoid(ARMS[0].pdf(GRID) * ARMS[1].cdf(GRID + x[:, None]), GRID)

    assert_cdf(arms["loss"], cdf, np.linspace(0, 0.2, 21), 1e-3)


def test_the_best_of_five_arms(arms):
    others = np.prod([each.cdf(GRID) for each in (ARMS[0], *ARMS[2:])], axis=0)
    right = np.trapezoid(ARMS[1].pdf(GRID) * others, GRID)
    assert_chance(arms.expect(lambda p: p["p"].argmax(axis=1) == 1), right, 1e-3)


def test_two_shares_of_a_dirichlet():
    with pm.Model():
        pm.Multinomial("y", 52, pm.Dirichlet("p", np.ones(8)), observed=np.arange(8) + 3)
        found = bc.exact().expect(lambda p: p["p"][:, 1] > p["p"][:, 0])
    assert_chance(found, stats.beta(5, 4).sf(0.5), 1e-4)


def test_a_step_between_the_nodes_of_both_rules():
    posterior, right = bc.exact(coin()), COIN.cdf(0.301) - COIN.cdf(0.299)
    assert_chance(posterior.expect(lambda p: (p["p"] - 0.3) ** 2 < 1e-6), right, 1e-4)
    assert_chance(posterior.expect(lambda p: np.asarray(p["p"] - 0.3) ** 2 < 1e-6), right, 1e-4)
    with pytest.raises(bc.BayescheckError, match="by itself"):
        posterior.expect(lambda p: p["p"] - p["p"].mean())


def test_steps_atoms_and_poles_in_a_gaussian_block():
    y, sds = np.array([28, 8, -3, 7, -1, 1]), np.array([15, 10, 16, 11, 9, 11])
    with pm.Model():
        tau = pm.LogNormal("tau", 1, 0.5)
        theta = pm.Normal("theta", 0, tau, shape=6)
        pm.Normal("y", theta, sds, observed=y)
        pm.Deterministic("loss", pt.maximum(theta[1] - theta[0], 0))
        pm.Deterministic("shifted", theta[0] + 30 * (tau > np.e))
        pm.Deterministic("ratio", theta[0] / theta[1])
        posterior = bc.exact()
    assert "Gaussian block" in posterior.method
    logs = 1 + np.arange(-399.5, 400)[:, None] / 100
    squares = np.exp(2 * logs)
    weights = stats.norm.pdf(logs[:, 0], 1, 0.5)
    weights *= stats.norm.pdf(y, 0, np.sqrt(squares + sds**2)).prod(axis=1)
    weights /= weights.sum()
    variances = 1 / (1 / squares + 1 / sds**2)
    means = variances * y / sds**2
    first = stats.norm(means[:, :1], variances[:, :1] ** 0.5)
    gap = stats.norm(means[:, 1:2] - means[:, :1], variances[:, :2].sum(1, keepdims=True) ** 0.5)
    x = np.arange(-5.0, 40)
    assert_cdf(posterior["loss"], lambda x: weights @ gap.cdf(x) * (x >= 0), x, 3e-3)
    assert_cdf(posterior["shifted"], lambda x: weights @ first.cdf(x - 30 * (logs > 1)), x, 3e-3)
    above = weights @ first.sf(2)
    assert_chance(posterior.expect(lambda p: p["theta"][:, 0] > 2), above, 1e-4)
    assert_chance(posterior.expect(lambda p: np.asarray(p["theta"])[:, 0] > 2), above, 1e-3)
    with pytest.raises(bc.NoExactAnswer, match="pole"):
        posterior["ratio"].mean()


def test_a_step_and_a_pole_in_groups():
    hits = np.array([1, 3, 5, 2, 8, 4])
    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu"), 1, shape=6)
        pm.Binomial("y", 12, logit_p=theta, observed=hits)
        posterior = bc.exact()
    assert "groups" in posterior.method
    mu, x = np.linspace(-4, 3, 71), np.arange(-899.5, 900) / 100
    joint = stats.norm.pdf(x, mu[:, None]) * stats.binom.pmf(
        hits[:, None, None], 12, special.expit(x)
    )
    weights = stats.norm.pdf(mu) * joint.sum(axis=2).prod(axis=0)
    masses = joint / joint.sum(axis=2, keepdims=True)
    right = weights @ (masses[1] * (masses[0].cumsum(1) - masses[0] / 2)).sum(1) / weights.sum()
    assert_chance(posterior.expect(lambda p: p["theta"][:, 1] > p["theta"][:, 0]), right, 1e-3)
    with pytest.raises(bc.NoExactAnswer, match="pole"):
        posterior.expect(lambda p: 1 / p["theta"][:, 0] ** 2)


def test_a_step_in_groups_of_two():
    x, y = np.array([-1.0, 0, 1, 2]), np.random.default_rng(0).integers(5, size=(4, 4))
    with pm.Model():
        a, b = pm.Normal("a", shape=(4, 1)), pm.Normal("b", shape=(4, 1))
        pm.Binomial("y", 4, logit_p=a + b * x, observed=y)
        posterior = bc.exact()
    assert "two parameters" in posterior.method
    a, b = np.meshgrid(*[np.arange(-500, 501) / 100] * 2)
    chances = special.expit(a[..., None] + b[..., None] * x)
    weights = stats.binom.pmf(y[0], 4, chances).prod(axis=-1) * np.exp(-(a**2 + b**2) / 2)
    right = np.average((1 + np.sign(a - b)) / 2, weights=weights)
    assert_chance(posterior.expect(lambda p: p["a"][:, 0, 0] > p["b"][:, 0, 0]), right, 1e-3)


def test_moments_far_along_an_endless_support():
    with pm.Model():
        pm.Deterministic("finite", pt.exp(pm.Poisson("k", 3)))
        pm.Deterministic("endless", 3.0 ** pm.Geometric("g", 0.5))
        posterior = bc.exact()
    first, second = np.exp(3 * np.expm1([1, 2]))
    assert posterior["finite"].std() == pytest.approx(np.sqrt(second - first**2), rel=1e-5)
    with pytest.raises(bc.NoExactAnswer, match="does not exist"):
        posterior["endless"].mean()


def test_only_a_pole_that_cannot_be_integrated_is_refused():
    with pm.Model():
        pm.Normal("y", pm.Normal("b", 0, 10), 1, observed=5.0)
        posterior = bc.exact()
    for function in (lambda p: 1 / p["b"] ** 2, lambda p: 1 / np.asarray(p["b"])):
        with pytest.raises(bc.NoExactAnswer, match="does not exist"):
            posterior.expect(function)
    b = stats.norm(500 / 101, (100 / 101) ** 0.5)
    for function in (lambda x: np.sin(x) / x, lambda x: abs(x - 5) ** -0.25):
        right = integrate.quad(lambda x, f=function: f(x) * b.pdf(x), -5, 15, points=[0, 5])[0]
        assert posterior.expect(lambda p, f=function: f(p["b"])) == pytest.approx(right, abs=1e-5)


def test_a_moment_that_does_not_exist_is_infinite_or_refused():
    with pm.Model():
        pm.Deterministic("exp", pt.exp(pm.StudentT("x", 30)))
        pm.InverseGamma("v", 0.8, 1)
        pm.Normal("m", 0, pt.sqrt(pm.InverseGamma("w", 0.5, 1)))
        pm.Cauchy("c", 0, 1)
        pm.HalfCauchy("h", 1)
        pm.Pareto("finite", 1.2, 1)
        posterior = bc.exact()
    assert posterior["v"].mean() == posterior["h"].mean() == posterior["finite"].std() == np.inf
    assert posterior["finite"].mean() == pytest.approx(6, rel=1e-4)
    for label in ("exp", "m", "c"):
        with pytest.raises(bc.NoExactAnswer, match=f"'{label}' does not exist"):
            posterior[label].mean()
    for table in (posterior.summary, posterior.moments):
        with pytest.warns(bc.BayescheckWarning, match="does not exist"):
            found = table()
        assert (
            set(found.attrs["notes"]) == set(found.index[found["sd"].isna()]) == {"exp", "m", "c"}
        )
    assert "mean of 'c'" in str(posterior)
    assert "c" in posterior.to_dict()["notes"]


def test_check_each_and_plots_take_such_quantities():
    model = coin(
        floored=lambda p: pt.maximum(p, 0.3),
        tiny=lambda p: p**200,
        pole=lambda p: 1 / (p - 0.4),
        undefined=lambda p: pt.log(p - 0.3),
        tenths=lambda p: 0.1 * pt.floor(10 * p),
    )
    posterior = bc.exact(model)
    assert len(posterior.plot(posterior.labels)) == 6
    plt.close("all")
    draws = posterior.sample(2000, chains=4, random_seed=0)
    assert bc.check(model, draws, random_seed=0).verdict == "pass"
    rows = bc.each(model, [{"heads": 3}, {"heads": 9}], var_names=["floored", "pole"]).table
    assert rows["floored_mean"][0] == pytest.approx(COIN.expect(lambda p: max(p, 0.3)), abs=1e-6)


@pytest.mark.parametrize(
    ("function", "interval"),
    [
        (lambda k: k / 10, (0, 0.3)),
        (lambda k: 0.1 * k, (0, 0.3)),
        (lambda k: 0.1 * k - 0.3, (None, 0)),
        (lambda k: 1 - 0.1 * k, (0.7, 1)),
    ],
)
def test_an_interval_holds_the_atoms_at_its_ends(function, interval):
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 10)
        pm.Deterministic("f", function(k))
        pm.Normal("y", k / 10, 0.2, observed=0.3)
        found = bc.bayes_factor(null={"f": interval})
    assert found.log_bf10 == pytest.approx(-0.8978424, abs=1e-7)


def test_an_atom_is_found_despite_rounding():
    with pm.Model():
        pm.Deterministic("f", 0.1 * pm.DiscreteUniform("k", 0, 9))
        f = bc.exact()["f"]
    np.testing.assert_allclose([f.cdf(0.3), f.pmf(0.3), f.pmf(0.1 * 3)], [0.4, 0.1, 0.1])


def test_hypotheses_on_quantities_with_atoms():
    def assert_odds(model, null, before, after):
        found = bc.bayes_factor(model, null=null, random_seed=0)
        right = special.logit(before) - special.logit(after)
        assert abs(found.log_bf10 - right) <= 2 * found.error + 1e-9 < 1e-2

    model, share = spike_and_slab(), SLAB / (SLAB + SPIKE)
    assert_odds(model, {"e": (0, 0)}, 0.5, 1 - share)
    assert_odds(model, {"e": (0, None)}, 0.75, 1 - share * EFFECT.cdf(0))
    point = bc.bayes_factor(model, null={"e": 0})
    assert point.bf10 == pytest.approx((SLAB + SPIKE) / 2 / SPIKE)
    model = coin(q=lambda p: pt.maximum(p, 0.3))
    assert_odds(model, {"q": (0.3, 0.3)}, 0.3, COIN.cdf(0.3))
    assert_odds(model, {"q": (0.3, 0.5)}, 0.5, COIN.cdf(0.5))
    with pytest.raises(bc.BayescheckError, match="no prior probability"):
        bc.bayes_factor(model, null={"q": (0.5, 0.5)}, random_seed=0)
