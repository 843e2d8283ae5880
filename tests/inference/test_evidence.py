"""Every estimator against known answers, in units of its own error."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from catalogue import built
from scipy import special, stats

import bayescheck as bc
from bayescheck.inference import evidence as module
from bayescheck.inference.evidence import estimate
from bayescheck.model.density import Density

pytestmark = pytest.mark.filterwarnings("ignore:::pymc")

EVERY_ESTIMATOR = """
    coin_sharp radiata_x sleep_effect gp_regression coal_mining pima_five eight_schools_centred
    hierarchical_normal_free galaxies rosenbrock conjugate_regression_large initval ordered_unlike
    interval_transform von_mises_observed dirichlet_counts random_bound vague_prior one_indicator
    missing_value partly_missing_pair billion_trials shifted_likelihood car_prior custom_density
    constraint_as_prior strong_correlation heavy_tails both_bounds_set_by_data count_and_probability
""".split()  # noqa: SIM905


def assert_right(result, log_z, known_to=1e-11):
    assert result.reliable, result
    assert abs(result.log_z - log_z) < 4.5 * np.hypot(result.error, known_to), result


def draws_of(**arrays):
    axes = ("chain", "draw", "a", "b")
    return xr.Dataset({name: (axes[: each.ndim], each) for name, each in arrays.items()})


@pytest.fixture
def no_exact_answer(monkeypatch):
    def refuse(*args, **kwargs):
        raise bc.NoExactAnswer("Out of reach.")

    monkeypatch.setattr(module, "solve", refuse)


@pytest.mark.parametrize("name", EVERY_ESTIMATOR)
def test_smc_bridge_and_importance_find_the_known_evidence(name):
    model, known = built(name)
    fit = bc.sample(model, "smc", draws=125, random_seed=1)
    for method in ("smc", "bridge", "importance"):
        result = bc.evidence(model, fit, method=method, random_seed=2, **known.options)
        assert result.method == method
        assert result.error < 0.03
        assert_right(result, known.log_z, known.known_to)


@pytest.mark.parametrize(
    "name", ["initval", "ordered_unlike", "von_mises_observed", "one_indicator"]
)
def test_pymcs_smc_is_right_where_its_own_start_is_wrong(name):
    model, known = built(name)
    assert_right(bc.evidence(model, method="pymc-smc", draws=250, random_seed=0), known.log_z)


def test_chains_that_agree_on_a_wrong_value_are_unreliable():
    model, known = built("initval")
    fit = bc.sample(model, "smc", random_seed=0)["posterior"].to_dataset().drop_attrs()
    agreed = known.log_z - 4 + np.random.default_rng(0).normal(0, 0.01, (16, 1))
    dims = ("chain", "stage")
    stats = xr.Dataset(
        {"log_marginal_likelihood": (dims, agreed), "beta": (dims, np.ones((16, 1)))}
    )
    tree = xr.DataTree.from_dict({"posterior": fit, "sample_stats": stats})
    with pytest.warns(bc.BayescheckWarning, match="4 nats below"):
        assert not bc.evidence(model, tree, method="pymc-smc", random_seed=0).reliable


def test_auto_is_exact_where_that_is_quick():
    model, known = built("eight_schools_centred")
    result = bc.evidence(model)
    assert result.method == "exact"
    assert abs(result.log_z - known.log_z) < 1e-6


def one_mode(model, keep):
    """What stuck chains give: draws that are right but for being confined to one region."""
    posterior = bc.sample(model, "smc", random_seed=0).posterior.to_dataset()
    flat = {name: each.values.reshape(-1, *each.shape[2:]) for name, each in posterior.items()}
    rows = np.random.default_rng(0).permutation(np.flatnonzero(keep(flat)))
    rows = rows[: len(rows) // 4 * 4].reshape(4, -1)
    return draws_of(**{name: each[rows] for name, each in flat.items()})


@pytest.mark.parametrize(
    ("name", "keep"),
    [
        ("galaxies", lambda p: p["mu"][:, 0] < p["mu"][:, 1]),
        ("eggbox", lambda p: np.abs(p["x"] - 4 * np.pi).max(axis=1) < 1),
        ("shells", lambda p: p["x"][:, 0] > 0),
    ],
)
def test_auto_finds_the_modes_that_the_draws_missed(name, keep, no_exact_answer):
    model, known = built(name)
    result = bc.evidence(model, one_mode(model, keep), random_seed=0)
    assert_right(result, known.log_z, known.known_to)
    assert any("do not follow" in each.message for each in result.findings)


@pytest.mark.parametrize(("size", "log_z"), [(5, -5.673601), (10, -14.590491)])
def test_auto_on_shells_beyond_the_quadrature(size, log_z):
    with pm.Model() as model:
        x, centre = pm.Uniform("x", -6, 6, shape=size), 3.5 * np.eye(size)[0]
        radii = [pm.math.sqrt(((x - each) ** 2).sum()) for each in (centre, -centre)]
        pm.Potential(
            "like", pm.math.logaddexp(*(pm.logp(pm.Normal.dist(2, 0.1), r) for r in radii))
        )
    assert_right(
        bc.evidence(model, one_mode(model, lambda p: p["x"][:, 0] > 0), random_seed=0), log_z
    )


def test_two_hundred_parameters_and_three_hundred_draws():
    rng = np.random.default_rng(0)
    y = rng.poisson(5, 200)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 3, 1, shape=200), observed=y)
    fit = draws_of(rate=rng.gamma(3 + y, 1 / 2, size=(2, 150, 200)))
    result = bc.evidence(model, fit, method="bridge", random_seed=0)
    assert_right(result, stats.nbinom(3, 0.5).logpmf(y).sum())


def test_error_bars_cover_as_often_as_they_claim():
    scores = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        size = rng.integers(1, 7)
        shape, rate = rng.uniform(0.5, 8, size), 10 ** rng.uniform(-2, 2, size)
        y = rng.poisson(rng.gamma(shape, 1 / rate))
        with pm.Model() as model:
            pm.Poisson("y", pm.Gamma("mean", shape, rate), observed=y)
        fit = draws_of(mean=rng.gamma(shape + y, 1 / (rate + 1), size=(4, 500, size)))
        log_z = stats.nbinom(shape, rate / (rate + 1)).logpmf(y).sum()
        for method in ("bridge", "importance", "smc"):
            draws = 64 if method == "smc" else 4096
            result = bc.evidence(model, fit, method=method, draws=draws, random_seed=seed)
            scores.append((result.log_z - log_z) / result.error)
    # Binomial(90, 0.954) falls below 79 once in a thousand.
    assert np.sum(np.abs(scores) < 2) >= 79
    assert np.max(np.abs(scores)) < 5
    assert np.std(scores) > 0.5


@pytest.mark.parametrize("seed", [0, 2, 5])
def test_the_error_covers_a_ridge_that_narrows_without_end(seed):
    y = np.random.default_rng(3).normal(size=3)
    with pm.Model() as model:
        mean = pm.Normal("mu", 0, 10) + pm.HalfCauchy("tau", 25) * pm.Normal("z", shape=3)
        pm.Normal("y", mean, 0.05, observed=y)
    tau = np.exp(np.arange(-12, 12, 0.1))
    likelihood = [
        stats.multivariate_normal.pdf(y, cov=100 + (t**2 + 0.0025) * np.eye(3)) for t in tau
    ]
    truth = np.log(0.1 * (stats.halfcauchy.pdf(tau, scale=25) * tau) @ likelihood)
    found = bc.evidence(model, method="importance", random_seed=seed)
    assert abs(found.log_z - truth) < 4 * found.error < 0.03


@pytest.mark.parametrize("seed", [14, 18])
def test_weights_without_a_variance_are_not_vouched_for(seed):
    """These runs come out 7 and 10 errors low, with a Pareto k just under 0.7."""
    rng = np.random.default_rng(9)
    x = rng.normal(size=(60, 10))
    with pm.Model() as horseshoe:
        widths = pm.HalfCauchy("overall", 0.3) * pm.HalfCauchy("own", 1, shape=10)
        mean = x @ (widths * pm.Normal("z", shape=10))
        y = 2 * x[:, 0] - x[:, 3] + rng.normal(size=60)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)
    with pytest.warns(bc.BayescheckWarning, match="heavy tail"):
        assert not bc.evidence(horseshoe, method="importance", random_seed=seed).reliable


@pytest.mark.parametrize("seed", [4, 26, 31])
def test_a_heavy_point_does_not_derail_a_large_proposal(seed):
    rng = np.random.default_rng(100)
    y = rng.poisson(np.exp(rng.normal(1.5, 0.6, 100)))
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 3), pm.HalfNormal("tau")
        pm.Poisson("y", pm.math.exp(mu + tau * pm.Normal("z", shape=100)), observed=y)
    found = bc.evidence(model, method="importance", random_seed=seed)
    assert abs(found.log_z - bc.exact(model).evidence.log_z) < 4 * found.error < 0.03


def test_smc_counts_a_light_mode_that_its_particles_lose():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10, shape=3)
        modes = [pm.logp(pm.Normal.dist(centre, sd), x).sum() for centre, sd in [(5, 1), (-5, 0.3)]]
        pm.Potential("likelihood", pm.math.logaddexp(modes[0], modes[1] + np.log(0.003)))
    masses = stats.norm.pdf(5, 0, np.hypot(10, [1, 0.3])) ** 3
    assert_right(bc.evidence(model, method="smc", random_seed=0), np.log(masses @ [1, 0.003]))


def test_tol_is_met_by_more_work():
    model, known = built("eight_schools_non_centred")
    usual = bc.evidence(model, method="importance", random_seed=0)
    result = bc.evidence(model, method="importance", tol=usual.error / 2, random_seed=0)
    assert result.error <= usual.error / 2
    assert_right(result, known.log_z, known.known_to)


@pytest.mark.parametrize(
    ("name", "proposal"),
    [
        ("ordered_unlike", "prior"),
        ("chained_log_transform", "prior"),
        ("coin_sharp", stats.uniform()),
        ("coin_sharp", stats.Normal(mu=0.5, sigma=0.3)),
        ("one_indicator", stats.bernoulli(0.5)),
        ("dirichlet_counts", stats.dirichlet([1, 1, 1])),
        ("ordered_alike", stats.norm(0, 1.5)),
        ("von_mises_observed", stats.norm(0, 3)),
        ("random_bound", {"a": stats.uniform(), "b": stats.beta(0.5, 1)}),
    ],
)
def test_importance_sampling_from_a_given_proposal(name, proposal):
    model, known = built(name)
    result = bc.evidence(model, method="importance", proposal=proposal, random_seed=0)
    assert_right(result, known.log_z, 1e-7)


@pytest.mark.parametrize(
    ("name", "proposal", "message"),
    [
        ("initval", stats.uniform(0, 2), "nats below"),
        ("initval", stats.norm(2, 0.1), "heavy tail|are worth"),
        ("narrow_likelihood", "prior", "are worth"),
    ],
)
def test_a_proposal_that_misses_mass_is_unreliable(name, proposal, message):
    with pytest.warns(bc.BayescheckWarning, match=message):
        bc.evidence(built(name)[0], method="importance", proposal=proposal, random_seed=0)


def test_laplace_is_marked_as_an_approximation():
    with pm.Model() as model:
        pm.Gamma("x", 3, 1)
    with pytest.warns(bc.BayescheckWarning, match="approximation"):
        result = bc.evidence(model, method="laplace", random_seed=0)
    stirling = 0.5 * np.log(2 * np.pi / 3) + 3 * np.log(3) - 3
    assert result.log_z == pytest.approx(stirling - special.gammaln(3), abs=2e-3)
    assert not result.reliable


@pytest.mark.parametrize("method", ["auto", "importance", "smc", "pymc-smc", "laplace", "bridge"])
def test_an_improper_prior_has_no_evidence(method):
    with pm.Model(), pytest.raises(bc.NoEvidence, match="'mu'"):
        pm.Normal("y", pm.Flat("mu"), observed=[0])
        bc.evidence(method=method)


def test_a_divergent_integral_is_never_reliable(no_exact_answer):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[1, 1, 1])
    try:
        reliable = estimate(Density.of(model), random_seed=0).reliable
    except bc.BayescheckError:
        reliable = False
    assert not reliable


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "harmonic"}, "no evidence method 'harmonic'"),
        ({"tol": -1}, "`tol` must be"),
        ({"draws": 2.5}, "`draws` must be"),
        ({"method": "smc", "proposal": "prior"}, "`proposal=` is for"),
        ({"proposal": "posterior"}, "SciPy distribution"),
        ({"proposal": {"z": stats.norm()}}, "wrong about 'x', 'z'"),
        ({"proposal": stats.poisson(2)}, "continuous proposal"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bc.BayescheckError, match=message):
        bc.evidence(built("initval")[0], **options)
