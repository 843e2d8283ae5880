"""Small models that were once misread. Each right value is a SciPy sum or integral."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.xtensor import as_xtensor
from scipy import integrate, special, stats

import bayescheck as bc
from bayescheck.model.density import Density
from bayescheck.solver.prior import normalise

CASES = {}
NORMAL = stats.norm.logpdf


def case(build):
    """`build` adds to the model in context, and returns the right log evidence."""
    CASES[build.__name__] = build
    return build


def summed(values, log_prior, log_likelihood):
    return special.logsumexp(log_prior + log_likelihood(np.asarray(values)))


def integrated(log_density, low, high):
    peak = max(map(log_density, np.linspace(low, high, 401)[1:-1]))
    places = np.linspace(low, high, 21)[1:-1]
    total = integrate.quad(
        lambda x: np.exp(log_density(x) - peak), low, high, points=places, epsabs=0, epsrel=1e-11
    )
    return peak + np.log(total[0])


def uniform_count(low, high, mean, expected_mean, y, sd=1.0):
    pm.Normal("y", mean(pm.DiscreteUniform("k", low, high)), sd, observed=y)
    values = np.arange(low, high + 1)
    return summed(values, -np.log(len(values)), lambda k: NORMAL(y, expected_mean(k), sd))


@case
def zero_inflated_far_from_zero():
    pm.Normal("y", pm.ZeroInflatedBinomial("n", 0.5, 2000, 0.9) / 2000, 0.4, observed=0.8)
    return -0.5964559


@case
def mixture_of_distant_counts():
    parts = [pm.Poisson.dist(3), pm.Poisson.dist(40_000)]
    pm.Normal("y", pm.Mixture("n", [0.999, 0.001], parts) / 40_000, 0.3, observed=0.9)
    n = np.arange(50_000)
    prior = np.logaddexp(
        np.log(0.999) + stats.poisson(3).logpmf(n), np.log(0.001) + stats.poisson(4e4).logpmf(n)
    )
    return summed(n, prior, lambda n: NORMAL(0.9, n / 4e4, 0.3))


@case
def zero_inflated_under_a_random_chance():
    n = pm.ZeroInflatedPoisson("n", pm.Beta("psi", 2, 2), 900)
    pm.Normal("y", n / 900, 0.4, observed=0.6)
    n = np.arange(2000)
    far = summed(n, stats.poisson(900).logpmf(n), lambda n: NORMAL(0.6, n / 900, 0.4))
    return np.logaddexp(NORMAL(0.6, 0, 0.4), far) - np.log(2)


@case
def count_of_a_million():
    pm.Normal("y", pm.Poisson("n", 1e6), 100, observed=1_000_500)
    return -7.9556562


@case
def truncated_geometric():
    pm.Normal("y", pm.Truncated("n", pm.Geometric.dist(0.3), 2, 6), observed=2.5)
    return -1.4231389


@case
def truncated_uniform_count():
    pm.Normal("y", pm.Truncated("n", pm.DiscreteUniform.dist(0, 20), upper=4), observed=2.5)
    return summed(np.arange(5), -np.log(5), lambda n: NORMAL(2.5, n))


@case
def censored_count():
    pm.Normal("y", pm.Censored("n", pm.Poisson.dist(3), lower=None, upper=4.0), observed=2.5)
    masses = np.append(stats.poisson(3).pmf(np.arange(4)), stats.poisson(3).sf(3))
    return summed(np.arange(5), np.log(masses), lambda n: NORMAL(2.5, n))


@case
def censored_with_a_missing_value():
    latent = pm.Normal.dist(pm.Normal("mu"), 1)
    pm.Censored("y", latent, lower=0, upper=None, observed=[0.5, 0, np.nan])
    return -2.1975905


@case
def hurdle_with_missing_values():
    y = np.array([0, 1.5, 0.7, *[np.nan] * 12])
    pm.HurdleGamma("y", pm.Beta("psi", 1, 1), 2, 1, observed=y)
    return special.betaln(3, 2) + stats.gamma(2).logpdf(y[1:3]).sum()


@case
def truncated_with_missing_values():
    y = np.array([2.5, 3.0, *[np.nan] * 9])
    pm.Truncated("y", pm.Logistic.dist(pm.Normal("mu"), 1), lower=2, observed=y)
    return integrated(
        lambda mu: (
            NORMAL(mu) + (stats.logistic.logpdf(y[:2], mu) - stats.logistic.logsf(2, mu)).sum()
        ),
        -9,
        9,
    )


@case
def dirichlet_with_a_missing_row():
    y = np.array([[0.2, 0.3, 0.5], [np.nan] * 3])
    pm.Dirichlet("y", pm.Gamma("a", 4, 2) * np.ones(3), observed=y)
    return integrated(
        lambda a: stats.gamma(4, scale=0.5).logpdf(a) + stats.dirichlet([a] * 3).logpdf(y[0]),
        1e-9,
        30,
    )


@case
def dirichlet_with_missing_shares():
    y = np.array([[0.2, np.nan, 0.5], [0.4, np.nan, np.nan], [0.1, 0.3, 0.6]])
    pm.Dirichlet("y", pm.Gamma("a", 4, 2) * np.ones(3), observed=y)
    return integrated(
        lambda a: (
            stats.gamma(4, scale=0.5).logpdf(a)
            + stats.dirichlet([a] * 3).logpdf([0.2, 0.3, 0.5])
            + stats.beta(a, 2 * a).logpdf(0.4)
            + stats.dirichlet([a] * 3).logpdf(y[2])
        ),
        1e-9,
        30,
    )


@case
def bitwise_and():
    uniform_count(0, 7, lambda k: k & 6, lambda k: k & 6, 4.2)
    return -2.0684494


@case
def bitwise_or_and_not():
    return uniform_count(0, 7, lambda k: (k | 2) + ~k, lambda k: (k | 2) + ~k, 0.2)


@case
def floor_division_of_floats():
    uniform_count(1, 5, lambda k: (1.0 * k) // 0.1, lambda k: k, 9)
    return -2.5283764


@case
def cast_by_assignment():
    def mean(k):
        return pt.zeros(3, dtype="int64")[0].set(k / 2).sum()

    uniform_count(0, 5, mean, lambda k: k // 2, 1.4, 0.3)
    return -1.4178608


@case
def overflow_of_a_small_integer():
    def mean(k):
        return (100 * k).astype("int8")

    return uniform_count(0, 5, mean, mean, -50, 20)


@case
def covariance_that_can_be_invalid():
    r = pm.Uniform("r", -1, 0.5)
    z = pm.MvNormal("z", np.zeros(3), (1 - r) * np.eye(3) + r)
    pm.Normal("y", z, 1, observed=[0.5, 0.2, -0.3])
    return -3.8608966


@case
def precision_that_can_be_invalid():
    r = pm.Uniform("r", -0.5, 2)
    z = pm.MvNormal("z", np.zeros(2), tau=(1 - r) * np.eye(2) + r)
    pm.Normal("y", z, 1, observed=[0.5, 0.2])

    def log_density(r):
        covariance = np.linalg.inv((1 - r) * np.eye(2) + r) + np.eye(2)
        return stats.multivariate_normal.logpdf([0.5, 0.2], cov=covariance) - np.log(1.5)

    return integrated(log_density, -0.5, 1 - 1e-9)


@case
def skew_normal_far_in_its_tail():
    y = [0.1, 0.5, 1.2, 0.8, -3]
    pm.SkewNormal("y", mu=pm.Normal("mu", 0, 0.05), sigma=1, alpha=15, observed=y)
    return -661.7744493


@case
def complementary_log_log():
    chance = 1 - pt.exp(-pt.exp(pm.Normal("b") * np.array([-1, 0.5, 1, 4])))
    pm.Bernoulli("y", chance, observed=[0, 1, 1, 0])
    return -3.9793990


@case
def probit_written_with_erf():
    x, y = np.array([-1, 0.5, 30, 40]), np.array([0, 1, 1, 0])
    pm.Bernoulli("y", 0.5 + 0.5 * pt.erf(pm.Normal("b", 1, 0.02) * x / np.sqrt(2)), observed=y)
    return integrated(
        lambda b: NORMAL(b, 1, 0.02) + special.log_ndtr((2 * y - 1) * b * x).sum(), 0.3, 1
    )


@case
def negative_indices_into_a_gaussian_block():
    k, y = pm.DiscreteUniform("k", -3, 1), np.array([0.3, -0.2, 1.5, 0.4])
    a = pm.Normal("a", 0, np.arange(1.0, 9.0))
    pm.Normal("y", a[np.array([-1, 0, -2, 7])] + a[k], observed=y)

    def given(k):
        design = np.eye(8)[[-1, 0, -2, 7]] + np.eye(8)[k]
        covariance = design * np.arange(1.0, 9.0) ** 2 @ design.T + np.eye(4)
        return stats.multivariate_normal.logpdf(y, cov=covariance)

    return summed(np.arange(-3, 2), -np.log(5), np.vectorize(given))


@case
def general_solve():
    s, y = pm.HalfNormal("s"), np.array([0.9, 0.2])
    base = np.array([[2.0, 1.0], [0.5, 3.0]])
    pm.Normal("y", pt.linalg.solve(base + s * np.eye(2), np.array([1.0, 2.0])), observed=y)
    return integrated(
        lambda s: (
            stats.halfnorm.logpdf(s)
            + NORMAL(y, np.linalg.solve(base + s * np.eye(2), [1, 2])).sum()
        ),
        0,
        9,
    )


@case
def positive_definite_solve():
    r, y = pm.Uniform("r", -0.4, 0.4), np.array([0.9, 0.2])
    matrix = 0.45 * np.eye(2) + r * (1 - np.eye(2))
    pm.Normal("y", pt.linalg.solve(matrix, np.array([0.2, 0.1]), assume_a="pos"), observed=y)
    return integrated(
        lambda r: NORMAL(y, np.linalg.solve([[0.45, r], [r, 0.45]], [0.2, 0.1])).sum(), -0.4, 0.4
    ) - np.log(0.8)


@case
def kronecker_normal():
    a, b = np.array([[1, 0.3], [0.3, 1]]), np.array([[1, 0.5, 0.1], [0.5, 2, 0.2], [0.1, 0.2, 1]])
    y = np.linspace(-1, 1.5, 6)
    pm.KroneckerNormal("y", np.zeros(6), covs=[pm.Gamma("s", 3, 2) * a, b], sigma=0.5, observed=y)
    return integrated(
        lambda s: (
            stats.gamma(3, scale=0.5).logpdf(s)
            + stats.multivariate_normal.logpdf(y, cov=np.kron(s * a, b) + 0.25 * np.eye(6))
        ),
        0,
        25,
    )


@case
def latent_kronecker_normal():
    a, y = np.array([[1, 0.3], [0.3, 1]]), np.arange(4.0) / 3
    pm.Normal("y", pm.KroneckerNormal("z", np.zeros(4), covs=[a, 2 * a]), observed=y)
    return stats.multivariate_normal.logpdf(y, cov=np.kron(a, 2 * a) + np.eye(4))


@case
def custom_count_with_a_distant_value():
    def logp(n):
        return pt.switch(pt.eq(n, 3) | pt.eq(n, 5000), np.log(0.5), -np.inf)

    pm.Normal("y", pm.CustomDist("n", logp=logp, dtype="int64") / 5000, observed=0.5)
    return summed([3, 5000], np.log(0.5), lambda n: NORMAL(0.5, n / 5000))


@case
def dot_product_with_dims():
    x, y = np.random.default_rng(0).normal(size=(3, 3)), np.linspace(-1, 1, 9).reshape(3, 3)
    pm.modelcontext(None).add_coords({"row": range(3), "term": range(3), "outcome": range(3)})
    b = pmd.Normal("b", dims=("term", "outcome"))
    mean = pmd.Deterministic("mean", b.dot(as_xtensor(x.T, dims=("term", "row"))))
    pmd.Normal("y", mean, 1, observed=as_xtensor(y, dims=("outcome", "row")))
    covariance = x @ x.T + np.eye(3)
    fitted = x @ x.T @ np.linalg.solve(covariance, y[0])
    assert bc.exact()["mean[0, 1]"].mean() == pytest.approx(fitted[1])
    return stats.multivariate_normal.logpdf(y, cov=covariance).sum()


@case
def scan_of_a_random_length():
    def mean(k):
        start = pt.constant(1.0, dtype="float64")
        path = pytensor.scan(lambda x: 1.5 * x, outputs_info=start, n_steps=k, return_updates=False)
        return path[-1]

    return uniform_count(1, 6, mean, lambda k: 1.5**k, 4.0)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", CASES)
def test_the_evidence_is_right(name):
    with pm.Model() as model:
        expected = CASES[name]()
    posterior = bc.exact(model)
    assert not posterior.density.compiled
    found = posterior.evidence
    assert found.log_z == pytest.approx(expected, abs=found.error + 6e-8)
    assert found.error < 2e-4


@pytest.mark.parametrize("span", [60, 3600])
@pytest.mark.parametrize("known_sd", [True, False])
def test_a_regressor_in_unix_seconds_loses_no_digits(span, known_sd):
    rng, count = np.random.default_rng(0), 50
    t, others = 1.7e9 + rng.uniform(0, span, count), rng.normal(size=(count, 8))
    y = 2 + (t - t[0]) / span + rng.normal(0, 0.5, count)
    with pm.Model():
        mean = pm.Flat("a") + pm.Flat("b") * t + others @ pm.Flat("c", shape=8)
        pm.Normal("y", mean, 0.5 if known_sd else pm.HalfFlat("s"), observed=y)
        slope = bc.exact()["b"]
    design = np.column_stack([t - t.mean(), np.ones(count), others])
    fitted, [squares] = np.linalg.lstsq(design, y)[:2]
    variance = 0.25 if known_sd else squares / (count - 10 - 3)
    sd = np.sqrt(variance * np.linalg.inv(design.T @ design)[0, 0])
    assert (slope.mean(), slope.std()) == pytest.approx((fitted[0], sd), abs=1e-5 * sd)


def test_a_result_keeps_the_arrays_that_it_was_given():
    x, y = np.array([1.0, 2, 3]), np.array([1.0, 3, 4])
    with pm.Model():
        b = pm.Normal("b")
        pm.Normal("y", pm.Deterministic("fit", b * x), 1, observed=y)
        sums = pytensor.scan(
            lambda s, b: s + b * x, None, pt.zeros(3), b, n_steps=2, return_updates=False
        )
        pm.Deterministic("sums", sums)
        posterior = bc.exact()
    x *= 5
    y += 1
    assert posterior["fit[0]"].mean() == pytest.approx(19 / 15)
    assert posterior["sums[1, 2]"].mean() == pytest.approx(6 * 19 / 15)
    assert posterior.expect(lambda p: p["fit"][:, 1]) == pytest.approx(2 * 19 / 15)
    assert posterior.sample(2)["observed_data"]["y"].values.tolist() == [1, 3, 4]


def test_a_discrete_deterministic_takes_the_values_that_numpy_gives():
    with pm.Model():
        pm.Deterministic("f", pm.DiscreteUniform("k", 0, 10) / 10)
        assert bc.exact()["f"].cdf(0.3) == pytest.approx(4 / 11)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_missing_censored_value_keeps_its_atom():
    with pm.Model():
        latent = pm.Normal.dist(pm.Normal("mu"), 1)
        pm.Censored("y", latent, lower=0, upper=None, observed=[0.5, 0, np.nan])
        draws = bc.exact().sample(4000, random_seed=0)["posterior"]["y_unobserved"].values

    def log_posterior(mu):
        return NORMAL(mu) + NORMAL(0.5, mu) + special.log_ndtr(-mu) + 2.1975905

    atom = np.exp(integrated(lambda mu: log_posterior(mu) + special.log_ndtr(-mu), -9, 9))
    assert np.mean(draws == 0) == pytest.approx(atom, abs=4 * np.sqrt(atom * (1 - atom) / 4000))


@pytest.mark.parametrize("prior", [pm.Beta, pm.LogitNormal])
def test_an_index_out_of_range_is_refused_by_name(prior):
    with pm.Model():
        chances = prior("p", 1, 1, shape=2)
        pm.Bernoulli("y", chances[pm.Data("group", [0, 2])], observed=[0, 1])
        with pytest.raises(bc.BayescheckError, match=r"cannot be computed.*index 2"):
            bc.exact()


def test_a_parameter_that_indexes_out_of_range_is_refused():
    with pm.Model():
        pm.Normal("y", pt.constant([1.0, 2.0])[pm.DiscreteUniform("k", 0, 2)], observed=1.0)
        with pytest.raises(bc.BayescheckError, match=r"'y' is NaN at k = 2"):
            bc.exact()


def test_nan_is_refused_however_many_overflows_came_before():
    with pm.Model():
        a = pm.Normal("a", 0, 500)
        pm.Potential("y", pt.sqrt(a + 900) + pt.exp(a) - pt.exp(a + 1))
        density = Density.of()
    for _ in range(20):
        assert density.log_density(np.array([[800.0]]))[0] == -np.inf
    with pytest.raises(bc.BayescheckError, match="'y' is NaN at a = -950"):
        density.log_density(np.array([[800.0]] * 300 + [[-950.0]]))


def test_a_changed_array_changes_the_next_result_and_not_the_last():
    x, y = np.array([[1.0, 2, 3]]), np.array([1.0, 3, 4])
    with pm.Model() as model:
        pm.Laplace("y", (pt.as_tensor(x).T * pm.Normal("b"))[:, 0] + pt.log(x[0]), 1, observed=y)

    def log_z():
        return integrated(
            lambda b: NORMAL(b) + stats.laplace.logpdf(y, x[0] * b + np.log(x[0])).sum(), -9, 9
        )

    first, median, before = bc.exact(model), bc.exact(model)["b"].median(), log_z()
    x *= 5
    assert bc.exact(model).evidence.log_z == pytest.approx(log_z(), abs=1e-6)
    assert first.evidence.log_z == pytest.approx(before, abs=1e-6)
    assert first["b"].median() == median


@pytest.mark.parametrize("method", ["importance", "smc"])
def test_estimators_leave_out_the_prior_mass_of_an_invalid_covariance(method):
    with pm.Model():
        expected = covariance_that_can_be_invalid()
        found = bc.evidence(method=method, random_seed=0)
    assert found.reliable
    assert found.log_z == pytest.approx(expected, abs=4 * found.error)


def test_an_invalid_parameter_is_counted_where_its_mass_cannot_be_integrated():
    with pm.Model():
        r = pm.Uniform("r", 0, 2)
        pm.MvStudentT("z", nu=5, mu=np.zeros(9), scale=(1 - r) * np.eye(9) + r)
        _, log_mass, error = normalise(Density.of())
    assert log_mass == pytest.approx(np.log(0.5), abs=4 * error)
