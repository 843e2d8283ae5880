"""The batched density against PyMC's own, for graphs that reach every kind of operation."""

import cloudpickle
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import stats

import bayescheck as bc
from bayescheck.model.density import Density
from bayescheck.model.families import Mass

ORDERED = pm.distributions.transforms.ordered
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = RNG.normal(size=60)
GROUP = RNG.integers(4, size=60)
COUNTS = RNG.poisson(3, size=60)


def regressions():
    b = pm.Normal("b", 0, 1, shape=3)
    s = pm.HalfNormal("s")
    a = pm.Normal("a", b[0], s, shape=4)
    pm.Normal("dense", 1 + X @ b + 2 * s * X[:, 0], s, observed=Y)
    pm.Normal("grouped", a[GROUP], tau=s, observed=Y)
    pm.Normal("known", a[GROUP], np.exp(X[:, 0]), observed=Y)
    pm.Bernoulli("logit", logit_p=X @ b + a[GROUP], observed=Y > 0)
    pm.Bernoulli("probit", pm.math.invprobit(b[0] + X[:, 1] * b[1]), observed=Y > 0)
    pm.Poisson("poisson", pt.exp(a)[GROUP], observed=COUNTS)
    pm.Binomial("binomial", 20, pm.math.sigmoid(a[GROUP]), observed=COUNTS)
    pm.NegativeBinomial("negative", mu=pt.exp(X @ b), alpha=s, observed=COUNTS)
    pm.Categorical("softmax", logit_p=X[:, :1] * a, observed=GROUP)


def matrices():
    w = pm.Wishart("w", nu=4, V=np.eye(2))
    effects = pm.MvNormal("effects", 0, cov=w, shape=(4, 2))
    pm.MvStudentT("y", nu=4, mu=effects[GROUP], scale=w, observed=X[:, :2])
    scale = pm.Gamma("scale", 2, 2)
    times = np.linspace(0, 5, 12)[:, None]
    latent = pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, scale)).prior("f", times)
    pm.Normal("z", latent, observed=Y[:12])
    process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, scale))
    process.marginal_likelihood("u", times, Y[:12], sigma=scale)


def mixtures():
    w = pm.Dirichlet("w", [1, 2])
    mu = pm.Normal("mu", 0, 1, shape=2, transform=ORDERED, initval=[-1, 1])
    pm.NormalMixture("y", w, mu, 1, observed=Y)
    z = pm.Categorical("z", w, shape=8)
    pm.Normal("u", mu[z], 1, observed=Y[:8])
    pm.OrderedLogistic("o", 0.3 * X[:, 0], mu, observed=GROUP % 3)
    pm.ZeroInflatedPoisson("inflated", w[0], pt.exp(mu[0]), observed=COUNTS)
    pm.Multinomial("counts", 5, w, observed=[2, 3])


def series():
    s = pm.HalfNormal("s")
    rho = pm.Uniform("rho", -1, 1)
    start = pm.Normal.dist(0, 1)
    a = pm.AR("a", rho[None], s, init_dist=start, shape=10)
    walk = pm.GaussianRandomWalk("walk", 0, s, init_dist=start, shape=10)
    zero = pm.ZeroSumNormal("zero", s, shape=10)
    pm.StudentT("y", 3, mu=a + walk + zero.cumsum(), observed=Y[:10])
    pm.GARCH11("garch", s, rho**2 / 2, 0.1, 1.0, observed=Y[:20])


def bounded():
    s = pm.Gamma("s", 2, 2)
    top = pm.TruncatedNormal("top", s, 1, lower=0)
    pm.Uniform("under", 0, top)
    pm.Censored("c", pm.Weibull.dist(s, 1), None, 2, observed=[1, 2.0])
    pm.Truncated("t", pm.Gamma.dist(s, 1), upper=3, observed=[1.0])
    pm.Censored("n", pm.Normal.dist(s, 1), -1, 1, observed=Y.clip(-1, 1))
    free = pm.Normal("free", 0, 1)
    pm.Poisson("often_impossible", free, observed=[1, 0])
    pm.Laplace("kinked", free, s, observed=Y)


def labelled():
    pm.modelcontext(None).add_coord("k", list("abc"))
    a = pmd.Normal("a", 0, 1, dims="k")
    w = pmd.Dirichlet("w", pmd.as_xtensor(np.ones(3), dims=("k",)), core_dims="k")
    s = pmd.HalfNormal("s")
    pmd.Uniform("u", 0, 2)
    pmd.ZeroSumNormal("z", core_dims="k")
    pmd.Deterministic("total", (a * w).sum("k"))
    pmd.Normal("y", a * w, s, observed=pmd.as_xtensor(Y[:3], dims=("k",)))


def black_boxes():
    a = pm.Normal("a", 0, 1, shape=2)
    k = pm.DiscreteUniform("k", 1, 5)
    outside = wrap_py(itypes=[pt.dvector], otypes=[pt.dscalar])(lambda x: np.hypot(*x)[...])
    pm.Normal("y", outside(a) + pt.sort(a)[0], observed=Y[:3])
    pm.Potential("first_k", -((pt.as_tensor(Y)[:k] * a[0]).sum() ** 2))


BUILDERS = [regressions, matrices, mixtures, series, bounded, labelled, black_boxes]


@pytest.fixture(scope="module", params=BUILDERS, ids=lambda build: build.__name__)
def density(request):
    with pm.Model():
        request.param()
        return Density.of()


def moderate_points(density, count=6):
    rng = np.random.default_rng(1)
    points = rng.normal(0, 0.7, (count, density.size))
    points[:, density.discrete] = density.starts(count, rng)[:, density.discrete]
    return points


def test_log_density_is_pymcs(density):
    model, points = density.model, moderate_points(density)
    logp = model.logp()
    reference = pm.compile(model.value_vars, logp, mode=pytensor.compile.Mode("py", "o1"))
    start = [density.lower(value).shape for value in model.value_vars]
    expected = [
        reference(
            *(
                point[variable.columns].reshape(shape).astype(value.dtype)
                for variable, shape, value in zip(
                    density.variables, start, model.value_vars, strict=True
                )
            )
        )
        for point in points
    ]
    np.testing.assert_allclose(density.log_density(points), expected, rtol=1e-10)
    parts = density.log_prior(points) + density.log_likelihood(points)
    np.testing.assert_allclose(parts, expected, rtol=1e-10)


def test_gradient_matches_differences(density):
    points = moderate_points(density)
    points = points[np.isfinite(density.log_density(points))]
    gradient = density.gradient(points)
    for column in np.flatnonzero(~density.discrete):
        step = 1e-6 * np.eye(density.size)[column]
        slope = (density.log_density(points + step) - density.log_density(points - step)) / 2e-6
        np.testing.assert_allclose(gradient[:, column], slope, rtol=1e-4, atol=1e-4)


def test_unconstrain_undoes_constrain(density):
    points = moderate_points(density)
    values = density.constrain(points, deterministics=True)
    np.testing.assert_allclose(density.unconstrain(values), points, atol=1e-9)


def test_a_batch_equals_its_rows_even_beside_impossible_ones(density):
    points = moderate_points(density, 3000)
    points[::7, ~density.discrete] *= 1e4
    whole = density.log_density(points)
    rows = [density.log_density(point[None])[0] for point in points[1:7]]
    np.testing.assert_allclose(whole[1:7], rows, rtol=1e-11)
    assert not np.isnan(whole).any()


def test_ordinary_priors_are_known_to_have_mass_one(density):
    doubted = {n for n, free in density.graphs.free.items() if free.mass is not Mass.ONE}
    assert doubted <= {"mu"}


def test_starts_follow_the_prior():
    with pm.Model():
        top = pm.Gamma("top", 3, 2)
        pm.Uniform("under", 0, top)
        pm.GaussianRandomWalk("walk", 0, 2, init_dist=pm.Normal.dist(0, 2), shape=4)
        density = Density.of()
    values = density.constrain(density.starts(4000, np.random.default_rng(0)))
    assert stats.kstest(values["top"], stats.gamma(3, scale=0.5).cdf).pvalue > 1e-3
    assert stats.kstest(values["under"] / values["top"], "uniform").pvalue > 1e-3
    assert stats.kstest(values["walk"][:, -1], stats.norm(0, 4).cdf).pvalue > 1e-3


def counts_model():
    with pm.Model(coords={"match": ["a", "b"]}) as model:
        goals = pm.Data("goals", [1.0, 3.0], dims="match")
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=goals, dims="match")
    return model


def test_a_density_keeps_its_data_and_takes_others():
    model = counts_model()
    density, point = Density.of(model), np.zeros((1, 1))
    pm.set_data({"goals": [0.0, 0.0]}, model=model)
    longer = cloudpickle.loads(cloudpickle.dumps(density.with_data({"goals": [2, 2, 5]})))
    for each, data in ((density, [1, 3]), (Density.of(model), [0, 0]), (longer, [2, 2, 5])):
        assert each.log_likelihood(point)[0] == pytest.approx(stats.poisson(1).logpmf(data).sum())


def test_a_fractional_count_is_refused():
    with pytest.raises(bc.BayescheckError, match=r"'y'.*2\.7"):
        Density.of(counts_model()).with_data({"goals": [1, 2.7]})


def test_nan_within_the_prior_is_refused_with_the_place():
    with pm.Model():
        pm.Normal("y", pt.sqrt(pm.Normal("a", 1, 1)), observed=1.0)
        density = Density.of()
    with pytest.raises(bc.BayescheckError, match=r"'y' is NaN at a = -0\.5"):
        density.log_density(np.array([[1.0], [-0.5]]))


@pytest.mark.parametrize("kind", ["total_size", "Minibatch", "Simulator"])
def test_a_random_likelihood_is_refused(kind):
    with pm.Model():
        mu = pm.Normal("mu")
        if kind == "Simulator":
            pm.Simulator("y", lambda rng, m, size: rng.normal(m, 1, size), mu, observed=Y)
        elif kind == "Minibatch":
            pm.Normal("y", mu, observed=pm.Minibatch(Y, batch_size=5), total_size=60)
        else:
            pm.Normal("y", mu, observed=Y, total_size=600)
        with pytest.raises(bc.BayescheckError, match=r"'y'.*no fixed likelihood"):
            Density.of()


def test_tiny_probabilities_keep_their_logs():
    with pm.Model():
        p = pm.Beta("p", 0.01, 0.01)
        pm.Binomial("y", 3, p, observed=3)
        density = Density.of()
    far = density.log_density(np.array([[2000.0], [3000.0]]))
    assert far[0] - far[1] == pytest.approx(10)


def test_description_uses_the_users_parameters():
    assert Density.of(counts_model()).describe() == [
        ("rate", "prior", "Gamma(2, 1)"),
        ("y", "likelihood", "Poisson(rate)"),
    ]
