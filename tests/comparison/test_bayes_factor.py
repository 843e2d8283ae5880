import json

import numpy as np
import pymc as pm
import pytest
from public_data import read
from scipy import integrate, special, stats

import bayescheck as bc
from bayescheck.comparison.hypothesis_evidence import Family

pytestmark = pytest.mark.filterwarnings("error")


def coin(successes=7, trials=10, a=1, b=1, **options):
    with pm.Model() as model:
        theta = pm.Beta("theta", a, b, **options)
        pm.Binomial("y", trials, theta, observed=successes)
    return model


def means(y, sd=1.0, **coords):
    """Independent N(0, 1) means, each observed once."""
    with pm.Model(coords=coords) as model:
        b = pm.Normal("b", shape=np.shape(y), dims=tuple(coords) or None)
        pm.Normal("y", b, sd, observed=y)
    return model


def posterior_of_mean(y, sd=1.0):
    return stats.norm(np.asarray(y) / (1 + sd**2), sd / np.hypot(1, sd))


def log_odds(marginal, edge=0.0):
    return marginal.logsf(edge) - marginal.logcdf(edge)


def log_bf_against_zero(y, sd=1.0):
    return stats.norm.logpdf(y, 0, np.hypot(1, sd)) - stats.norm.logpdf(y, 0, sd)


def assert_right(result, truth, largest_error=1e-4):
    assert result.reliable
    assert result.error <= largest_error
    assert abs(result.log_bf10 - truth) <= 4 * result.error + 1e-9


@pytest.fixture
def no_exact_answer(monkeypatch):
    monkeypatch.setattr(Family, "exact", None)


def test_point_null_and_its_printout():
    result = bc.bayes_factor(coin(initval=0.3), null={"theta": 0.5})
    assert_right(result, np.log(1 / 11 / stats.binom.pmf(7, 10, 0.5)), 1e-9)
    assert str(result).splitlines()[0] == (
        "The data favour H0 (theta = 0.5) over H1 (the whole model) by a Bayes factor of 1.289: "
        "weak evidence."
    )
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["bf10"] == result.bf10
    assert result.bf01 * result.bf10 == pytest.approx(1)
    assert "theta = 0.5" in result.plot().get_title("left")


def test_far_out_in_the_tail():
    sd = 99**-0.5
    model = means(100 / 99, sd)  # the posterior is N(1, 0.1)
    assert bc.bayes_factor(model, null={"b": 0}).bf10 == pytest.approx(0.1 * np.exp(50), rel=1e-8)
    truth = log_odds(stats.norm(1, 0.1))
    assert_right(bc.bayes_factor(model, null={"b": (-np.inf, 0)}), truth)
    assert_right(bc.bayes_factor(model, null=lambda p: p["b"] < 0), truth)


def test_beyond_the_range_of_a_float():
    result = bc.bayes_factor(means(80.0), null={"b": (None, 0)})
    assert_right(result, log_odds(posterior_of_mean(80.0)))
    assert result.bf10 == np.inf
    assert "e+697" in str(result)


def test_points_on_a_boundary():
    assert bc.bayes_factor(coin(0), null={"theta": 0}).bf10 == pytest.approx(1 / 11)
    impossible = bc.bayes_factor(coin(7), null={"theta": 0})
    assert impossible.log_bf10 == np.inf
    assert "impossible under H0" in str(impossible)
    impossible.plot()
    with pytest.raises(bc.BayescheckError, match="under both"):
        bc.bayes_factor(coin(7), null={"theta": 0}, alternative={"theta": 1})


@pytest.mark.parametrize("centred", [True, False])
def test_a_scale_of_zero(centred):
    y = np.array([1.5, -2.0])
    with pm.Model():
        tau = pm.HalfNormal("tau")
        effect = pm.Normal("z", 0, tau, shape=2) if centred else tau * pm.Normal("z", shape=2)
        pm.Normal("y", effect, 1, observed=y)
        result = bc.bayes_factor(null={"tau": 0})

    def joint(tau):
        return stats.halfnorm.pdf(tau) * stats.norm.pdf(y, 0, np.hypot(1, tau)).prod()

    assert_right(result, np.log(integrate.quad(joint, 0, np.inf)[0] / stats.norm.pdf(y).prod()))


def test_sleep_t_test_agrees_with_r():
    differences = read("sleep")["diff"].to_numpy()
    with pm.Model():
        sigma = pm.math.exp(pm.Flat("log_variance") / 2)
        pm.Normal("y", pm.Cauchy("delta", 0, 0.5**0.5) * sigma, sigma, observed=differences)
        options = {"null": {"delta": 0}, "improper": ["log_variance"]}
        assert bc.bayes_factor(**options).bf10 == pytest.approx(17.25888, rel=2e-6)
        one_sided = bc.bayes_factor(alternative={"delta": (0, np.inf)}, **options)
        assert one_sided.bf10 == pytest.approx(34.41694, rel=2e-6)
        with pytest.raises(bc.NoEvidence, match="log_variance"):
            bc.bayes_factor(null={"delta": 0})
        for null in ({"log_variance": 0}, {"log_variance": (0, 1)}):
            with pytest.raises(bc.NoEvidence, match="log_variance"):
                bc.bayes_factor(null=null, improper=["log_variance"])


@pytest.mark.parametrize("seed", range(6))
def test_random_intervals_of_a_beta(seed):
    rng = np.random.default_rng(seed)
    trials = int(10 ** rng.uniform(1, 3))
    successes, (a, b) = rng.integers(trials), rng.uniform(0.5, 5, 2)
    low, high = np.sort(rng.uniform(size=2))

    def odds(beta):
        tail = beta.cdf if high < beta.mean() else beta.sf
        inside = abs(tail(high) - tail(low))
        return np.log(beta.cdf(low) + beta.sf(high)) - np.log(inside)

    truth = odds(stats.beta(a + successes, b + trials - successes)) - odds(stats.beta(a, b))
    assert_right(bc.bayes_factor(coin(successes, trials, a, b), null={"theta": (low, high)}), truth)


def test_a_point_is_substituted_not_conditioned_on():
    with pm.Model():
        sigma = pm.Gamma("sigma", 3, 2)
        pm.Normal("y", pm.Normal("mu", 0, sigma), sigma, observed=2.0)
        result = bc.bayes_factor(null={"mu": 0})

    def evidence(widening):
        prior = stats.gamma(3, scale=0.5)
        return prior.expect(lambda sigma: stats.norm.pdf(2, 0, widening * sigma))

    assert_right(result, np.log(evidence(2**0.5) / evidence(1)))


def test_elements_of_a_vector_by_their_labels():
    y = np.array([0.5, 2.0, -1.0])
    model, each = means(y, arm=["a", "b", "c"]), log_bf_against_zero(y)
    assert_right(bc.bayes_factor(model, null={"b[b]": 0}), each[1])
    assert_right(bc.bayes_factor(model, null={"b[a]": 0, "b[c]": 0}), each[0] + each[2])
    assert_right(bc.bayes_factor(model, null={"b": 0}), each.sum())
    positive = np.log(2 * posterior_of_mean(y[2]).sf(0))
    mixed = bc.bayes_factor(model, null={"b[a]": 0, "b[c]": (0, None)})
    assert_right(mixed, each[0] - positive)
    assert list(model.named_vars) == ["b", "y"]


def test_the_rest_of_a_correlated_vector_keeps_its_marginal_prior():
    cov, y = np.array([[1, 0.8], [0.8, 1]]), np.array([1.0, 2.0])
    with pm.Model():
        pm.Normal("y", pm.MvNormal("b", np.zeros(2), cov), 1, observed=y)
        result = bc.bayes_factor(null={"b[0]": 0})
    null = stats.norm.logpdf(y, 0, [1, 2**0.5]).sum()
    assert_right(result, stats.multivariate_normal.logpdf(y, cov=cov + np.eye(2)) - null)


def test_points_of_deterministics():
    with pm.Model():
        x = pm.Normal("x")
        pm.Deterministic("unused", 2 * x)
        pm.Normal("y", pm.Deterministic("mean", x + 1), 1, observed=3.0)
        assert_right(bc.bayes_factor(null={"mean": 1}), log_bf_against_zero(2.0))
        assert_right(bc.bayes_factor(null={"unused": (None, 0)}), log_odds(posterior_of_mean(2.0)))
        with pytest.raises(bc.BayescheckError, match="does not use the Deterministic 'unused'"):
            bc.bayes_factor(null={"unused": 0})


def test_discrete_intervals_include_their_ends():
    with pm.Model():
        pm.Normal("y", pm.DiscreteUniform("k", 0, 4), 1, observed=1.2)
        likelihood = stats.norm.pdf(1.2, np.arange(5))
        truth = np.log(likelihood[[0, 3, 4]].mean() / likelihood[1:3].mean())
        assert_right(bc.bayes_factor(null={"k": (1, 2)}), truth)
        assert_right(bc.bayes_factor(null=lambda p: (p["k"] == 1) | (p["k"] == 2)), truth)
        assert_right(bc.bayes_factor(null={"k": 1}), np.log(likelihood.mean() / likelihood[1]))


@pytest.mark.parametrize("converted", [(120, 150), (120, 260)])
def test_order_of_two_conversion_rates(converted):
    with pm.Model():
        for name, count in zip("ab", converted, strict=True):
            pm.Binomial(f"y_{name}", 1000, pm.Beta(name, 1, 1), observed=count)
        result = bc.bayes_factor(null=lambda p: p["a"] > p["b"], random_seed=1)
    first, second = (stats.beta(1 + each, 1001 - each) for each in converted)
    grid = np.linspace(0.01, 0.5, 20001)
    above = integrate.simpson(first.pdf(grid) * second.cdf(grid), x=grid)
    assert_right(result, -special.logit(above), 1e-3)
    assert (result.null, result.alternative) == ("a > b", "not a > b")


def test_an_order_of_three_against_the_whole_model():
    y = np.array([-1.0, 0.2, 1.0])
    result = bc.bayes_factor(
        means(y),
        null=lambda p: np.isfinite(p["b[0]"]),
        alternative=lambda p: np.all(np.diff(p["b"], axis=1) > 0, axis=1),
        random_seed=2,
    )
    low, middle, high = map(posterior_of_mean, y)
    assert_right(result, np.log(6 * middle.expect(lambda x: low.cdf(x) * high.sf(x))), 0.02)


def opaque(p):
    return np.asarray(p["b"]).astype(float) < 0


def test_a_function_with_no_graph_is_counted_or_else_unreliable():
    result = bc.bayes_factor(means(1.0), null=opaque, random_seed=1)
    assert result.method == "estimated"
    assert_right(result, log_odds(posterior_of_mean(1.0)), 0.01)
    with pytest.warns(bc.BayescheckWarning, match="Only 0 of"):
        tail = bc.bayes_factor(means(12.0), null=opaque, random_seed=1)
    assert not tail.reliable
    assert str(tail).startswith("UNRELIABLE")


def test_a_function_that_traces_wrongly_is_not_integrated():
    def treats_one_draw_differently(p):
        return p["b"] < (0 if isinstance(p["b"], np.ndarray) else 1)

    result = bc.bayes_factor(means(1.0), null=treats_one_draw_differently, random_seed=1)
    assert_right(result, log_odds(posterior_of_mean(1.0)), 0.01)


def autocorrelated_fit(model, y, rng):
    noise = rng.normal(size=(4, 1000, len(y)))
    for step in range(1, 1000):
        noise[:, step] = 0.6 * noise[:, step - 1] + 0.8 * noise[:, step]
    posterior = posterior_of_mean(y)
    return bc.testing.to_datatree(model, posterior.mean() + posterior.std() * noise)


def test_errors_from_the_users_fit_are_honest(no_exact_answer):
    y, scores = np.array([1.0, 0.0]), []
    model, truth = means(y), log_odds(stats.norm(0.5, 1))
    for seed in range(16):
        fit = autocorrelated_fit(model, y, np.random.default_rng(seed))
        result = bc.bayes_factor(
            model, fit, null=lambda p: p["b[0]"] < p["b[1]"], tol=0.2, random_seed=seed
        )
        assert "the fit's draws" in str(result)
        scores.append((result.log_bf10 - truth) / result.error)
    assert stats.chi2(16).ppf(0.001) < np.sum(np.square(scores)) < stats.chi2(16).ppf(0.999)


def test_the_tail_beyond_the_users_draws(no_exact_answer):
    y = np.array([12.0, 0.0])
    model = means(y)
    fit = autocorrelated_fit(model, y, np.random.default_rng(0))
    result = bc.bayes_factor(model, fit, null={"b[0]": (None, 0)}, random_seed=1)
    assert_right(result, log_odds(posterior_of_mean(12.0)), 0.1)


def test_a_fit_stuck_in_one_mode_is_not_counted(no_exact_answer):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0.3, 2) ** 2, 0.5, observed=9.0)
    points = np.abs(bc.exact(model).sample(4000, random_seed=1).posterior["x"].values)
    fit = bc.testing.to_datatree(model, points.reshape(4, 1000, 1))
    result = bc.bayes_factor(model, fit, null={"x": (None, 0)}, random_seed=1)
    prior = stats.norm(0.3, 2)
    above, below = (
        prior.expect(lambda x: stats.norm.pdf(9, x**2, 0.5), lb=low, ub=low + 2) for low in (2, -4)
    )
    assert_right(result, np.log(above / below) - log_odds(prior), 0.01)
    assert "do not rely on it" in str(result)


def test_a_scale_that_the_likelihood_cannot_have():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[0.0, 2.0])
        with pytest.raises(bc.BayescheckError, match=r"'y' a parameter .* sigma > 0"):
            bc.bayes_factor(null={"sigma": 0})


@pytest.mark.parametrize(
    ("null", "complaint"),
    [
        ({"thetta": 0.5}, "'theta'"),
        ({"y": 3}, "no scalar called"),
        ({"theta": 1.5}, "cannot have"),
        ({"theta": np.nan}, "finite"),
        ({"theta": "half"}, "finite"),
        ({"theta": (0.6, 0.4)}, "low below high"),
        ({"theta": (0.5, 0.5)}, "no prior probability"),
        ({"theta": (2, 3)}, "no prior probability"),
        ({"theta": (0, 1)}, "no prior probability"),
        ({}, "Give a point"),
        (0.5, "Give a point"),
        (lambda p: p["theta"], "True or False"),
        (lambda p: 0.4 < p["theta"] < 0.6, "join conditions"),
        (lambda p: p["mu"] < 0, "'mu'"),
    ],
)
def test_bad_hypotheses_are_refused(null, complaint):
    with pytest.raises(bc.BayescheckError, match=complaint):
        bc.bayes_factor(coin(), null=null)


def test_one_element_of_a_simplex_cannot_be_fixed():
    with pm.Model():
        pm.Multinomial("y", 3, pm.Dirichlet("w", np.ones(3)), observed=[2, 1, 0])
        assert_right(bc.bayes_factor(null={"w": [1 / 3] * 3}), np.log(0.1 / (3 / 27)))
        with pytest.raises(bc.BayescheckError, match="One element of 'w'"):
            bc.bayes_factor(null={"w[0]": 0.5})


def test_a_lone_potential_stays_the_likelihood():
    with pm.Model():
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("b"), 1), 2.0))
        assert_right(bc.bayes_factor(null={"b": 0}), log_bf_against_zero(2.0))
        assert_right(bc.bayes_factor(null=lambda p: p["b"] < 0), log_odds(posterior_of_mean(2.0)))
