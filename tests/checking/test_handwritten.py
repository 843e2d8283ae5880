import json
import pickle

import numpy as np
import pytest
from scipy import stats

import bayescheck as bc

THETA = np.linspace(0, 1, 1001)


def coin(theta):
    return stats.binom.logpmf(7, 10, theta)


@pytest.mark.parametrize(
    "log_density",
    [coin, coin(THETA), lambda t: coin(t), lambda values: coin(values["theta"])],
    ids=["by name", "array", "by place", "dict"],
)
def test_a_grid_gives_the_conjugate_answer(log_density):
    reference, truth = bc.Reference.from_grid({"theta": THETA}, log_density), stats.beta(8, 4)
    marginal, x = reference["theta"], np.array([-1, 0.3003, 0.7777, 2])
    assert reference.log_z == pytest.approx(-np.log(11), abs=1e-10)
    assert [marginal.mean(), marginal.std()] == pytest.approx([2 / 3, truth.std()], abs=1e-9)
    assert marginal.cdf(x) == pytest.approx(truth.cdf(x), abs=1e-7)
    assert marginal.sf(x) == pytest.approx(truth.sf(x), abs=1e-7)
    assert marginal.pdf(x) == pytest.approx(truth.pdf(x), abs=1e-4)
    assert marginal.interval(0.9) == pytest.approx(truth.interval(0.9), abs=1e-5)


def test_an_uneven_grid_works_in_logs():
    grid = np.geomspace(1e-8, 60, 2001)
    reference = bc.Reference.from_grid({"x": grid}, stats.gamma.logpdf(grid, 3) - 1e6)
    assert reference.log_z == pytest.approx(-1e6, abs=1e-6)
    assert reference["x"].var() == pytest.approx(3, abs=1e-6)


def test_a_grid_of_integers_is_summed_and_keeps_the_dependence():
    grids = {"theta": THETA, "k": np.arange(5)}
    reference = bc.Reference.from_grid(grids, lambda k, theta: stats.binom.logpmf(k, 4, theta))
    assert reference.log_z == pytest.approx(0, abs=1e-10)
    assert reference["k"].pmf(range(5)) == pytest.approx(0.2)
    draws = reference.joint(20_000, np.random.default_rng(0))
    # cov = 4 var(theta), and the variances are 1/12 and 2.
    correlation = np.corrcoef(draws["theta"], draws["k"])[0, 1]
    assert correlation == pytest.approx(np.sqrt(2 / 3), abs=4 * (1 / 3) / np.sqrt(20_000))


@pytest.mark.parametrize(
    ("given", "means"),
    [
        (stats.norm([1, 2], scale=3), [1, 2]),
        ([stats.expon(), stats.poisson(2)], [1, 2]),
        (stats.multivariate_normal([1, 2]), [1, 2]),
        (stats.multivariate_t([1, 2], df=4), [1, 2]),
        (stats.dirichlet([1, 3]), [0.25, 0.75]),
        (stats.Normal(mu=[1.0, 2.0], sigma=3), [1, 2]),
    ],
)
def test_an_array_is_split_into_its_elements(given, means):
    reference = bc.Reference({"b": given})
    assert reference.labels == ["b[0]", "b[1]"]
    assert list(reference.moments()["mean"]) == pytest.approx(means)


def test_it_prints_pickles_and_exports():
    reference = pickle.loads(pickle.dumps(bc.Reference({"x": stats.t(2, 5)}, log_z=-1.5)))
    exported = json.loads(json.dumps(reference.to_dict(), allow_nan=False))
    assert exported == {"log_z": -1.5, "moments": [{"parameter": "x", "mean": 5, "sd": None}]}
    assert "log evidence -1.5" in str(reference)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bc.Reference({}), "at least one"),
        (lambda: bc.Reference({"x": 0.5}), "'x' is a float"),
        (lambda: bc.Reference({"x": stats.beta}), "parameters set"),
        (lambda: bc.Reference({"x": stats.norm(0, -1)}), "not valid"),
        (lambda: bc.Reference({"x": stats.norm()}, np.nan), "log_z"),
        (lambda: bc.Reference({"x": stats.norm()})["y"], "Choose from: x"),
        (lambda: bc.Reference.from_grid({"x": THETA[::-1]}, coin), "increase"),
        (lambda: bc.Reference.from_grid({"x": THETA}, np.zeros(3)), "shape"),
        (lambda: bc.Reference.from_grid({"x": THETA - 1}, coin), "nan at x = -1"),
        (lambda: bc.Reference.from_grid({"x": THETA}, THETA - np.inf), "zero on the whole"),
        (lambda: bc.Reference.from_grid(dict.fromkeys("xyz", THETA), coin), "points"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(bc.BayescheckError, match=message):
        build()
