"""What keeps large models cheap must not change their answers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import interpolate, special, stats

import bayescheck as bc
from bayescheck.model.density import Density


def predictor(kind, rng, rows):
    """A mean written as users write it, and the matrix that it stands for."""
    group, other = rng.integers(9, size=rows), rng.integers(4, size=rows)
    x = rng.normal(size=(rows, 3))
    ones, members = np.ones((rows, 1)), np.eye(9)[group]
    if kind == "intercept and matrix":
        return pm.Normal("a") + x @ pm.Normal("b", shape=3), np.hstack([ones, x])
    if kind == "spline":
        knots = np.r_[[0] * 3, np.linspace(0, 1, 22), [1] * 3]
        basis = interpolate.BSpline.design_matrix(rng.random(rows), knots, 3).toarray()
        return pt.dot(basis, pm.Normal("w", shape=24)), basis
    mean = pm.Normal("a", shape=9)[group] - x[:, 0] * pm.Normal("b")
    if kind == "crossed":
        return mean + pm.Normal("c", shape=4)[other], np.c_[members, -x[:, 0], np.eye(4)[other]]
    # In some groups the slope's column repeats the intercept's, or is zero.
    slope = np.select([group == 0, group == 1], [2.0, 0.0], x[:, 1])
    mean += pm.Normal("c", shape=9)[group] * slope
    return mean, np.c_[members, -x[:, 0], members * slope[:, None]]


@pytest.mark.parametrize("kind", ["intercept and matrix", "spline", "crossed", "slopes"])
@pytest.mark.parametrize("seed", range(3))
def test_rows_of_a_linear_predictor_are_pooled_without_changing_the_density(kind, seed):
    rng, rows = np.random.default_rng(seed), 2000
    y, sd = rng.normal(50, 3, rows), rng.uniform(1, 2, rows) if seed == 2 else None
    with pm.Model() as model:
        mean, matrix = predictor(kind, rng, rows)
        pm.Normal("y", mean, pm.HalfNormal("sd") if sd is None else sd, observed=y)
    density = Density.of(model)
    points = rng.normal(size=(5, density.size))
    scale = np.exp(points[:, -1:]) if sd is None else sd
    expected = stats.norm.logpdf(y, points[:, : matrix.shape[1]] @ matrix.T, scale).sum(axis=1)
    assert density.log_likelihood(points) == pytest.approx(expected, rel=1e-11)
    assert max(term.node.size for term in density.terms(["y"]).terms) < 100


@pytest.mark.parametrize("written_as", ["walk", "running sum", "second order"])
def test_the_sds_along_a_long_chain_are_those_of_the_dense_inverse(written_as):
    count, rng = 300, np.random.default_rng(0)
    noise, start = rng.uniform(0.3, 2, count), pm.Normal.dist(0, 0.5)
    lags = [0.9, -0.4] if written_as == "second order" else [1.0]
    with pm.Model() as model:
        if written_as == "running sum":
            x = pm.Deterministic("x", (0.5 * pm.Normal("z", shape=count)).cumsum())
        elif written_as == "walk":
            x = pm.GaussianRandomWalk("x", 0, 0.5, init_dist=start, shape=count)
        else:
            x = pm.AR("x", lags, 0.5, init_dist=start, shape=count)
        level = pm.Normal("level")
        pm.Deterministic("rise", level + x[2:] - x[:-2])
        pm.Normal("y", level + x, noise, observed=rng.normal(size=count))
    steps = np.eye(count) - sum(lag * np.eye(count, k=-k) for k, lag in enumerate(lags, start=1))
    steps[: len(lags)] = np.eye(len(lags), count)
    seen = np.c_[np.eye(count), np.ones(count)] / noise[:, None]
    precision = seen.T @ seen + np.diag(np.arange(count + 1) == count)
    precision[:-1, :-1] += steps.T @ steps / 0.25
    covariance = np.linalg.inv(precision)
    rise = np.c_[np.eye(count - 2, count, k=2) - np.eye(count - 2, count), np.ones(count - 2)]
    found = bc.exact(model).moments()["sd"]
    assert found.filter(like="x[").values == pytest.approx(np.sqrt(np.diag(covariance))[:-1])
    expected = np.sqrt(np.diag(rise @ covariance @ rise.T))
    assert found.filter(like="rise[").values == pytest.approx(expected)


def test_one_element_of_a_very_long_deterministic():
    x = np.linspace(-1, 1, 200_000)
    with pm.Model() as model:
        fitted = pm.Deterministic("fitted", pm.Normal("b") * x)
        pm.Normal("y", fitted, 10, observed=x)
    precision = 1 + x @ x / 100
    last = bc.exact(model)["fitted[199999]"]
    assert last.mean() == pytest.approx(1 - 1 / precision)
    assert last.std() == pytest.approx(precision**-0.5)


def test_repeated_coordinates_keep_their_elements_apart():
    with pm.Model(coords={"site": ["a", "b", "a"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="site"), observed=[2.0, 4.0, 6.0])
    assert bc.exact(model).summary()["mean"].to_dict() == pytest.approx(
        {"mu[0]": 1, "mu[1]": 2, "mu[2]": 3}
    )


def test_auto_integrates_a_gaussian_block_out_under_many_scales():
    y = np.random.default_rng(0).normal(0, 1.5, (8, 25))
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.LogNormal("scales", shape=(8, 1)), shape=y.shape)
        # The sum ties the scales together, which puts them out of the quadrature's reach.
        pm.Normal("y", effects, 1, observed=y)
        pm.Normal("tie", pt.log(model["scales"]).sum(), 3, observed=0.0)
    grid, step = np.linspace(-8, 8, 801, retstep=True)
    sds = np.sqrt(1 + np.exp(2 * grid))[:, None, None]
    own = np.exp(stats.norm.logpdf(y, 0, sds).sum(axis=2) + 40).T * stats.norm.pdf(grid) * step
    total = own[0]
    for each in own[1:]:
        total = np.convolve(total, each)
    expected = np.log(total @ stats.norm.pdf(np.linspace(-64, 64, len(total)), 0, 3)) - 8 * 40
    found = bc.evidence(model, random_seed=0)
    assert found.reliable
    assert "Gaussian block of 200" in found.route
    assert abs(found.log_z - expected) < 4 * found.error < 0.04


def test_auto_integrates_groups_out_under_many_coefficients():
    rng = np.random.default_rng(1)
    x = np.linalg.qr(rng.normal(size=(120, 8)))[0] * 3
    y = rng.poisson(np.exp(1 + x.sum(axis=1) + rng.normal(0, 0.3, 120)))
    with pm.Model() as model:
        rate = pt.exp(1 + x @ pm.Normal("b", shape=8) + pm.Normal("own", 0, 0.3, shape=120))
        pm.Poisson("y", rate, observed=y)
    found = bc.evidence(model, random_seed=0)

    nodes, weights = special.roots_hermitenorm(20)
    covariance = np.linalg.inv(np.eye(8) + x.T / (0.09 + 1 / (y + 0.5)) @ x)
    centre = covariance @ (x.T / (0.09 + 1 / (y + 0.5))) @ (np.log(y + 0.5) - 1)
    proposal = stats.multivariate_t(centre, 1.2 * covariance, df=20, seed=0)
    b = proposal.rvs(6000)
    logs = (1 + b @ x.T)[..., None] + 0.3 * nodes
    chances = np.exp(y[:, None] * logs - np.exp(logs) - special.gammaln(y + 1)[:, None])
    joint = np.log(chances @ weights / weights.sum()).sum(axis=1) + stats.norm.logpdf(b).sum(axis=1)
    ratios = np.exp(joint - proposal.logpdf(b) - found.log_z)
    assert found.reliable
    assert "120 independent groups" in found.route
    assert abs(np.log(ratios.mean())) < 4 * np.hypot(stats.sem(ratios), found.error) < 0.15
