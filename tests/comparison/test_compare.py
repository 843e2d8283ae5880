import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from public_data import read
from scipy import special, stats

import bayescheck as bc

pytestmark = pytest.mark.filterwarnings("error", "ignore:Data in y contains missing")

FLIPS = np.repeat([1, 0], 50)
Y = np.array([1.0, 2.5, 3.0])


def coin(a, b=None, flips=FLIPS):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("theta", a, b or a), observed=flips)
    return model


def binomial(successes, trials):
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Beta("theta", 1, 1), observed=successes)
    return model


def normal(y=Y, sd=1.0, name="y", prior=None):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, sd) if prior is None else prior("mu")
        pm.Normal(name, mu, 1, observed=y)
    return model


def poisson():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 1), observed=[1, 2, 3])
    return model


@pytest.fixture(scope="module")
def coins():
    return bc.compare({"flat": coin(1), "fair": coin(30)})


def test_coin_priors(coins):
    table = coins.table
    assert table["log_z"].tolist() == pytest.approx([-71.3989622, -69.8077367], abs=1e-7)
    assert table["log_bf"].tolist() == pytest.approx([-1.5912255, 0], abs=1e-7)
    assert table.loc["fair", "probability"] == pytest.approx(special.expit(1.5912255))
    assert str(coins).splitlines()[:2] == [
        "The data favour 'fair' over 'flat' by a Bayes factor of 4.91: moderate evidence.",
        "With equal prior odds, 'fair' has posterior probability 0.831.",
    ]
    table.loc["fair", "log_z"] = 0
    assert coins.table.loc["fair", "log_z"] < -69
    assert json.loads(json.dumps(coins.to_dict(), allow_nan=False))["best"] == "fair"


def test_plots(coins):
    widths = [bar.get_width() for bar in coins.plot().patches]
    assert widths == coins.table["probability"].tolist()
    flat, fair = coins.plot_posteriors().lines
    assert flat.get_ydata() == pytest.approx(stats.beta(51, 51).pdf(flat.get_xdata()))
    assert fair.get_label() == "fair"


def test_radiata_pine():
    data = read("radiata_han_carlin")

    def regression(column):
        with pm.Model() as model:
            centred = (data[column] - data[column].mean()).to_numpy()
            mean = pm.Normal("a", 3000, 1000) + pm.Normal("b", 185, 100) * centred
            sigma = pm.InverseGamma("variance", 3, 180000) ** 0.5
            pm.Normal("y", mean, sigma, observed=data["y"])
        return model

    result = bc.compare({"x": regression("x"), "z": regression("z")}, reference="x")
    assert np.exp(result.table.loc["z", "log_bf"]) == pytest.approx(4862.10, abs=0.02)


def test_prior_odds_and_errors_of_known_evidences():
    known = {"a": (-3.0, 0.03), "b": (-2.0, 0.04), "c": (-9.0, 0.0)}
    models = {name: (normal(), bc.Evidence(*each, "bridge")) for name, each in known.items()}
    result = bc.compare(models, prior={"b": 1, "a": 9, "c": 0}, reference="a")
    chance = 1 / (1 + np.e / 9)
    assert result.best == "a"
    assert result.table["log_bf_error"].tolist() == pytest.approx([0, 0.05, 0.03])
    assert result.table["probability"].tolist() == pytest.approx([chance, 1 - chance, 0])
    assert result.table.loc["a", "probability_error"] == pytest.approx(chance * (1 - chance) * 0.05)


def test_an_unreliable_estimate_is_never_ranked():
    doubt = bc.Finding("problem", "Too few draws.")
    shaky = bc.Evidence(5.0, 0.1, "bridge", reliable=False, findings=(doubt,))
    with pytest.warns(bc.BayescheckWarning, match="'shaky'"):
        result = bc.compare({"shaky": (normal(), None, shaky), "a": normal(), "b": normal(sd=3)})
    assert result.best is None
    assert result.table["probability"].isna().all()
    assert result.table["log_bf"].isna().tolist() == [True, False, False]
    assert str(result).startswith("UNRELIABLE")
    assert "Too few draws" in str(result)
    assert not result.plot().patches
    with pytest.raises(bc.BayescheckError, match="cannot be averaged"):
        result.sample()


def test_two_hundred_parameters_and_three_hundred_draws():
    y = np.random.default_rng(0).normal(size=200)

    def wide(sd):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("b", 0, sd, shape=200), 1, observed=y)
        return model, bc.exact(model).sample(300, random_seed=1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *arguments, **options: None)
        row = bc.compare({1: wide(1), 2: wide(2)}, method="bridge", random_seed=1).table.loc[2]
    truth = np.sum(stats.norm.logpdf(y, 0, 5**0.5) - stats.norm.logpdf(y, 0, 2**0.5))
    assert np.isnan(row["probability"]) or abs(row["log_bf"] - truth) < 4 * row["log_bf_error"]


def test_the_same_model_written_three_ways():
    def hierarchy(centred, unused=False):
        with pm.Model() as model:
            tau = pm.HalfNormal("tau")
            effect = pm.Normal("e", 0, tau) if centred else tau * pm.Normal("z")
            pm.Normal("y", effect, 1, observed=Y)
            if unused:
                pm.Normal("unused")
        return model

    models = {"centred": hierarchy(True), "not": hierarchy(False), "more": hierarchy(True, True)}
    result = bc.compare(models)
    assert (result.table["log_bf"].abs() <= 2 * result.table["log_bf_error"] + 1e-9).all()
    assert "do not separate" in str(result)


@pytest.mark.parametrize(
    ("first", "second", "complaint"),
    [
        (normal, lambda: normal(Y[:2]), "3 and 2 values"),
        (normal, lambda: normal([1.0, 2.5, np.nan]), "3 and 2 values"),
        (normal, lambda: normal(np.log(Y)), "values differ"),
        (lambda: coin(1), lambda: binomial(50, 100), "100 and 1 values"),
        (lambda: binomial(7, 10), lambda: binomial(7, 20), "trials"),
        (lambda: binomial(2**29, 2**30), lambda: binomial(2**29 + 1, 2**30), "values differ"),
        (poisson, lambda: normal([1, 2, 3]), "density"),
    ],
)
def test_models_of_different_data_are_refused(first, second, complaint):
    with pytest.raises(bc.BayescheckError, match=f"'a' and 'b' .* same data.*{complaint}"):
        bc.compare({"a": first(), "b": second()})


def test_the_same_data_in_another_form():
    with pm.Model() as split:
        mu = pm.Normal("mu")
        pm.Normal("first", mu, 1, observed=Y[:1])
        pm.Normal("rest", mu, 1, observed=pm.Data("values", Y[1:]))
    result = bc.compare({"whole": normal(), "renamed": normal(name="z"), "split": split})
    assert result.table["log_bf"].tolist() == pytest.approx([0, 0, 0], abs=1e-8)
    assert not result.findings
    assert "different order" in str(bc.compare({"a": normal(), "b": normal(Y[::-1])}))


def test_potentials_hide_their_data():
    with pm.Model() as hidden:
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("mu"), 1), Y).sum())
    result = bc.compare({"plain": normal(), "hidden": hidden})
    assert result.table["log_bf"].tolist() == pytest.approx([0, 0], abs=1e-8)
    assert "whether Potentials hold the same data" in str(result)


def test_improper_priors_must_be_shared():
    def scale_free(mean, power=1):
        with pm.Model() as model:
            sigma = pm.HalfFlat("sigma")
            pm.Potential("jeffreys", -power * pm.math.log(sigma))
            pm.Normal("y", mean, sigma, observed=Y)
        return model

    options = {"improper": ["sigma"], "potentials": {"jeffreys": "prior"}}
    result = bc.compare({"zero": scale_free(0), "two": scale_free(2)}, **options)
    truth = -1.5 * np.log(np.sum(Y**2) / np.sum((Y - 2) ** 2))
    assert result.table.loc["zero", "log_bf"] == pytest.approx(truth)
    with pytest.raises(bc.BayescheckError, match="Potentials on it differ"):
        bc.compare({"a": scale_free(0), "b": scale_free(0, 2)}, **options)
    flat = normal(prior=pm.Flat)
    with pytest.raises(bc.NoEvidence, match="mu"):
        bc.compare({"a": flat, "b": flat})
    for other in (normal(), normal(prior=pm.HalfFlat)):
        with pytest.raises(bc.BayescheckError, match="improper prior of 'mu' is not the same"):
            bc.compare({"a": flat, "b": other}, improper=["mu"])


def test_model_averaged_draws_keep_the_data_of_the_call():
    def with_prior(a, b):
        with pm.Model() as model:
            pm.Binomial("y", 10, pm.Beta("theta", a, b), observed=pm.Data("count", 7))
        return model

    models = {"low": with_prior(8, 12), "high": with_prior(18, 2)}
    result = bc.compare(models)
    pm.set_data({"count": 0}, model=models["low"])
    fit = result.sample(5000, random_seed=1)
    weights = stats.betabinom.pmf(7, 10, [8, 18], [12, 2])

    def cdf(x):
        return stats.beta.cdf(x[:, None], [15, 25], [15, 5]) @ weights / weights.sum()

    theta = fit.posterior["theta"].values[0]
    assert stats.kstest(theta, cdf).pvalue > 1e-3
    from_low = theta[fit.sample_stats["model"].values[0] == "low"]
    assert stats.kstest(from_low, stats.beta(15, 15).cdf).pvalue > 1e-3


def test_loo_stands_beside_the_bayes_factor():
    flips = np.repeat([1, 0], [35, 15])
    models = {"flat": coin(1, flips=flips), "fair": coin(30, flips=flips)}
    result = bc.compare(models, loo=True, random_seed=1)
    exact_loo = 35 * np.log(35 / 51) + 15 * np.log(15 / 51)
    assert result.loo.loc["flat", "elpd"] == pytest.approx(exact_loo, abs=0.1)
    assert "another question" in str(result)


def test_estimates_are_the_same_on_an_executor():
    models = {"narrow": normal(), "wide": normal(sd=3)}
    alone = bc.compare(models, method="importance", random_seed=1).table
    with ThreadPoolExecutor(2) as pool:
        assert bc.compare(models, method="importance", random_seed=1, executor=pool).table.equals(
            alone
        )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"reference": "c"}, "reference"),
        ({"prior": {"a": 1}}, "odds"),
        ({"prior": {"a": 1, "b": 1, "c": 1}}, "odds"),
        ({"prior": [1, -1]}, "odds"),
        ({"method": "guess"}, "guess"),
        ({"potentials": {"none": "prior"}}, "none"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises(bc.BayescheckError, match=complaint):
        bc.compare({"a": normal(), "b": normal()}, **options)
