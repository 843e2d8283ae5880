"""The members of `ExactPosterior`: marginals, draws, summaries, expectations and plots."""

import json

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from catalogue import built
from hierarchies import same
from scipy import special, stats

import bayescheck as bc

pytestmark = pytest.mark.filterwarnings("ignore:Data in", "error::RuntimeWarning:bayescheck")
LEVELS = np.array([0.001, 0.02, 0.2, 0.5, 0.8, 0.98, 0.999])


def assert_is(marginal, frozen, cdf_error, pdf_error):
    x = frozen.ppf(LEVELS)
    assert np.abs(marginal.cdf(x) - LEVELS).max() <= min(cdf_error, 3 * marginal.cdf_error + 1e-9)
    np.testing.assert_allclose(marginal.sf(x), 1 - LEVELS, atol=cdf_error)
    np.testing.assert_allclose(frozen.cdf(marginal.ppf(LEVELS)), LEVELS, atol=cdf_error)
    np.testing.assert_allclose(marginal.logpdf(x[1:-1]), frozen.logpdf(x[1:-1]), atol=pdf_error)
    np.testing.assert_allclose(frozen.cdf(marginal.interval(0.9)), [0.05, 0.95], atol=cdf_error)
    found, expected = (marginal.mean(), marginal.std()), (frozen.mean(), frozen.std())
    np.testing.assert_allclose(found, expected, atol=1e-4 * frozen.std())


def test_one_parameter_and_functions_of_it():
    with pm.Model():
        x = pm.Logistic("x")
        p = pm.Deterministic("p", pt.sigmoid(x))
        pm.Deterministic("q", 1 - p)
        pm.Deterministic("likely", p > 0.5)
        pm.Deterministic("fixed", 0 * x + 3)
        pm.Binomial("y", 10, p, observed=7)
        posterior = bc.exact()
    assert_is(posterior["p"], stats.beta(8, 4), 1e-7, 1e-4)
    assert_is(posterior["q"], stats.beta(4, 8), 1e-7, 1e-4)
    assert_is(posterior.prior["x"], stats.logistic(), 1e-7, 1e-4)
    assert posterior["p"].logcdf(0.01) == pytest.approx(stats.beta(8, 4).logcdf(0.01), rel=1e-3)
    assert posterior["likely"].pmf(1) == pytest.approx(stats.beta(8, 4).sf(0.5), abs=1e-5)
    assert posterior["likely"].mean() == pytest.approx(stats.beta(8, 4).sf(0.5), abs=1e-6)
    assert (posterior["fixed"].mean(), posterior["fixed"].std()) == (3, 0)
    assert (posterior["p"].pdf([-1, 2]) == 0).all()


def test_a_function_is_undefined_only_where_that_has_mass():
    with pm.Model():
        pm.Deterministic("often", pt.log(pm.Logistic("x")))
        pm.Deterministic("never", pt.sqrt(pm.Normal("z", 8, 1)))
        pm.Normal("nothing", shape=0)
        posterior = bc.exact()
    with pytest.warns(bc.BayescheckWarning, match="'often' has no distribution"):
        assert posterior.summary().loc["often"].isna().all()
    with pytest.raises(bc.NoExactAnswer, match="NaN"):
        posterior["often"]
    assert posterior["never"].median() == pytest.approx(8**0.5)
    expected = stats.norm(8, 1).expect(np.sqrt, lb=0, ub=20)
    assert posterior["never"].mean() == pytest.approx(expected, abs=1e-6)


def test_a_model_without_parameters_has_an_empty_summary():
    assert bc.exact(built("no_parameters")[0]).summary().empty


def test_a_square_folds_the_line():
    with pm.Model():
        pm.Deterministic("square", pm.Normal("x") ** 2)
        assert_is(bc.exact()["square"], stats.chi2(1), 5e-4, 0.02)


def test_marginals_of_correlated_parameters():
    with pm.Model():
        x = pm.MvStudentT("x", nu=7, mu=[1, 2, 3], scale=np.eye(3) + 1)
        pm.Deterministic("gap", x[2] - x[0])
        posterior = bc.exact()
    assert_is(posterior["x[1]"], stats.t(7, 2, np.sqrt(2)), 1e-5, 1e-3)
    assert_is(posterior["gap"], stats.t(7, 2, np.sqrt(2)), 3e-4, 0.02)


def test_marginals_of_a_simplex():
    posterior = bc.exact(built("simplex_by_quadrature")[0])
    assert_is(posterior["p[2]"], stats.beta(1, 5), 2e-4, 0.02)


def test_marginals_behind_a_wall():
    posterior = bc.exact(built("support_set_by_data")[0])
    assert_is(posterior["top"], stats.pareto(32, scale=4.2), 1e-6, 1e-3)


def test_marginals_of_groups():
    y = np.arange(8)
    with pm.Model():
        pm.Binomial("y", 10, pt.sigmoid(x := pm.Logistic("x", shape=8)), observed=y)
        pm.Deterministic("p", pt.sigmoid(x))
        posterior = bc.exact()
    assert "8 independent groups" in posterior.method
    assert_is(posterior["p[0]"], stats.beta(1, 11), 2e-4, 0.02)
    assert_is(posterior["p[6]"], stats.beta(7, 5), 2e-4, 0.02)


def test_discrete_marginal():
    marginal, frozen = bc.exact(built("unknown_count")[0])["n"], stats.poisson(180, loc=100)
    np.testing.assert_allclose(marginal.pmf([270, 270.5, 300]), frozen.pmf([270, 270.5, 300]))
    np.testing.assert_array_equal(marginal.ppf(LEVELS), frozen.ppf(LEVELS))
    assert marginal.sf(290) == pytest.approx(frozen.sf(290))


@pytest.mark.parametrize(
    "name",
    [
        "shells",
        "narrow_beside_wide",
        "funnel",
        "both_bounds_set_by_data",
        "eight_schools_centred",
        "zero_sum_effects",
        "random_walk_summed",
        "mixed_model_poisson",
        "outlier_mixture",
        "variable_selection",
        "radiata_x",
        "dirichlet_counts",
    ],
)
def test_draws_follow_the_marginals(name):
    posterior = bc.exact(built(name)[0])
    labels = [label for label in posterior.labels if not posterior[label].discrete]
    points = posterior.points(8000, np.random.default_rng(0))
    for label, column in posterior.density.labels.values(posterior.labels, points).items():
        marginal = posterior[label]
        if label in labels:
            assert stats.kstest(column, marginal.cdf).pvalue > 1e-3 / len(labels), label
        else:
            assert abs(column.mean() - marginal.mean()) <= 4.5 * marginal.std() / 8000**0.5 + 1e-3


def test_joint_draws_have_the_right_covariance():
    y, group = np.random.default_rng(0).normal(size=18), np.arange(6).repeat(3)
    with pm.Model():
        a = pm.Normal("a", pm.Normal("mu", 0, 3), pm.LogNormal("tau", -0.5, 0.4), shape=6)
        pm.Normal("y", a[group], 1, observed=y)
        draws = bc.exact().sample(20_000, random_seed=0).posterior["a"].values[0]
    logs, seconds, means = [], [], []
    for log_tau in np.linspace(-3, 2, 60):
        prior = 9 + np.exp(2 * log_tau) * np.eye(6)
        joint = 9 + np.exp(2 * log_tau) * same(group) + np.eye(18)
        gain = np.linalg.solve(joint, prior[group]).T
        means.append(gain @ y)
        seconds.append(prior - gain @ prior[group] + np.outer(means[-1], means[-1]))
        logs.append(
            stats.norm.logpdf(log_tau, -0.5, 0.4) + stats.multivariate_normal.logpdf(y, cov=joint)
        )
    weights = special.softmax(logs)
    mean = weights @ np.array(means)
    covariance = np.tensordot(weights, seconds, 1) - np.outer(mean, mean)
    products = (draws - mean)[:, :, None] * (draws - mean)[:, None]
    assert (
        abs(products.mean(axis=0) - covariance) < 4.5 * products.std(axis=0) / 20_000**0.5
    ).all()


@pytest.fixture(scope="module")
def arms():
    with pm.Model(coords={"arm": ["old", "new"]}) as model:
        hits = pm.Data("hits", [12, 20], dims="arm")
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Deterministic("lift", rate[1] - rate[0])
        pm.Binomial("y", 100, rate, observed=hits, dims="arm")
    posterior = bc.exact(model)
    pm.set_data({"hits": [90, 90]}, model=model)
    return model, posterior


def test_a_result_outlives_set_data_and_a_new_call_sees_it(arms):
    model, posterior = arms
    assert posterior["lift"].mean() == pytest.approx(8 / 102, abs=1e-6)
    assert bc.exact(model)["rate[old]"].mean() == pytest.approx(91 / 102)


def test_summary_has_the_layout_of_arviz(arms):
    posterior = arms[1]
    draws = posterior.sample(50, chains=2, random_seed=0)
    for options in (
        {},
        {"var_names": ["~lift"], "coords": {"arm": ["new"]}, "ci_prob": 0.5},
        {"var_names": "ra", "filter_vars": "like", "ci_kind": "hdi"},
        {"fmt": "long"},
    ):
        ours, theirs = posterior.summary(**options), az.summary(draws, kind="stats", **options)
        assert (list(ours.index), list(ours.columns)) == (list(theirs.index), list(theirs.columns))
    old = stats.beta(13, 89)
    expected = [old.mean(), old.std(), *old.interval(0.89)]
    np.testing.assert_allclose(posterior.summary().loc["rate[old]"], expected)
    low, high = posterior.summary(ci_kind="hdi").loc["rate[old]"].iloc[2:]
    assert old.pdf(low) == pytest.approx(old.pdf(high), rel=1e-4)
    assert posterior.summary(round_to=2).loc["rate[old]", "mean"] == 0.13
    assert posterior.summary(kind="stats_median").loc["rate[old]", "median"] == old.median()


def test_expectations_with_steps_and_plain_numpy(arms):
    posterior = arms[1]
    better = stats.beta(21, 81).expect(stats.beta(13, 89).cdf)
    assert posterior.expect(lambda p: p["lift"] > 0) == pytest.approx(better, abs=2e-6)
    opaque = posterior.expect(lambda p: np.where(np.asarray(p["lift"]) > 0, 1.0, 0.0))
    assert opaque == pytest.approx(better, abs=1e-4)
    logs = posterior.expect(lambda p: special.logit(p["rate"]))
    np.testing.assert_allclose(logs, special.psi([13, 21]) - special.psi([89, 81]), atol=1e-5)
    with pytest.raises(bc.BayescheckError, match="first axis"):
        posterior.expect(lambda p: p["rate"].mean())


def test_draws_serve_pymc_and_netcdf(arms, tmp_path):
    model, posterior = arms
    draws = posterior.sample(200, random_seed=1)
    assert draws.posterior.equals(posterior.sample(200, random_seed=1).posterior)
    predicted = pm.sample_posterior_predictive(draws, model=model, progressbar=False)
    assert predicted.posterior_predictive["y"].shape == (1, 200, 2)
    draws.to_netcdf(tmp_path / "draws.nc")
    assert list(az.from_netcdf(tmp_path / "draws.nc").posterior["arm"]) == ["old", "new"]


def test_text_json_and_plots(arms):
    posterior = arms[1]
    assert "rate[new]" in str(posterior)
    stored = json.loads(json.dumps(posterior.to_dict(), allow_nan=False))
    assert stored["evidence"]["log_z"] == pytest.approx(-2 * np.log(101))
    axes = posterior.plot()
    assert [ax.get_xlabel() for ax in axes] == ["rate[old]", "rate[new]", "rate[old]"]
    assert [line.get_label() for line in axes[0].lines] == ["posterior", "prior"]
    plt.close("all")
    with pytest.raises(bc.BayescheckError, match=r"rate\[old\]"):
        posterior["rate"]
