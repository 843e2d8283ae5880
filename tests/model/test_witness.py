"""With a fault put into our own code, the answer must still be PyMC's, or a refusal."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import bayescheck as bc
from bayescheck.expr import pointwise
from bayescheck.expr.opspecs import SPECS
from bayescheck.marginalize import conjugate, gaussian
from bayescheck.model import witness
from bayescheck.model.density import Density
from bayescheck.model.translation import fallback


@pytest.fixture
def wrong_tanh(monkeypatch):
    """Right but for the range (low, high), where it is off by `shift`."""

    def spoil(low=-np.inf, high=np.inf, shift=0.1):
        def kernel(x):
            return np.tanh(x) + np.where((low < x) & (x < high), shift, 0.0)

        monkeypatch.setitem(SPECS, "tanh", replace(SPECS["tanh"], kernel=kernel))

    return spoil


def saturating():
    with pm.Model() as model:
        pm.Normal("y", pt.tanh(pm.Normal("a")), 0.5, observed=0.4)
    total = integrate.quad(
        lambda a: stats.norm.pdf(a) * stats.norm.pdf(0.4, np.tanh(a), 0.5), -9, 9
    )
    return model, np.log(total[0])


@pytest.mark.parametrize(
    "fault",
    [{}, {"low": 4.0}, {"shift": 1e-6}, {"shift": np.inf}, {"shift": np.nan}],
    ids=["everywhere", "in a tail", "slight", "zero density", "undefined"],
)
def test_a_mistranslated_factor_is_left_to_pytensor(wrong_tanh, fault):
    wrong_tanh(**fault)
    model, expected = saturating()
    posterior = bc.exact(model)
    assert posterior.density.compiled == {"y"}
    assert posterior.evidence.log_z == pytest.approx(expected, abs=1e-8)


def test_a_translation_that_raises_is_left_to_pytensor(monkeypatch):
    broken = replace(SPECS["tanh"], kernel=lambda x: np.tanh(x).reshape(2))
    monkeypatch.setitem(SPECS, "tanh", broken)
    model, expected = saturating()
    assert bc.exact(model).evidence.log_z == pytest.approx(expected, abs=1e-8)


def test_a_state_that_a_fault_leaves_without_mass_is_seen(wrong_tanh):
    wrong_tanh(36.5, 37.5, shift=5.0)
    with pm.Model():
        k = pm.Binomial("k", 40, 0.2)
        pm.Normal("y", k * pt.tanh(k), 0.3, observed=37)
        found = bc.exact().evidence.log_z
    k = np.arange(41)
    logs = stats.binom(40, 0.2).logpmf(k) + stats.norm.logpdf(37, k * np.tanh(k), 0.3)
    assert found == pytest.approx(special.logsumexp(logs))


def test_a_mistranslated_deterministic_is_left_to_pytensor(wrong_tanh):
    wrong_tanh()
    with pm.Model():
        pm.Deterministic("t", pt.tanh(pm.Beta("p", 1, 1)))
        assert bc.exact()["t"].mean() == pytest.approx(np.log(np.cosh(1)), abs=1e-6)


def test_a_wrong_closed_form_is_not_used(monkeypatch):
    def wrong(y, scale):
        return [y, 2 - y], []

    monkeypatch.setitem(conjugate.RULES, ("beta", "Bernoulli"), conjugate.Rule(0, wrong))
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 0, 0])
        assert bc.exact().evidence.log_z == pytest.approx(special.betaln(2, 3), abs=1e-9)


@pytest.mark.parametrize("known_scale", [True, False])
def test_a_wrong_gaussian_block_is_not_used(monkeypatch, known_scale):
    right = gaussian._Product.add_to
    monkeypatch.setattr(
        gaussian._Product,
        "add_to",
        lambda self, entries, weight, slopes: right(self, entries, 1.01 * weight, slopes),
    )
    y = np.linspace(-1, 2, 7)
    with pm.Model():
        scale = 1.0 if known_scale else pm.Uniform("s", 0.5, 2)
        pm.Normal("y", pm.Normal("a", 0, scale, shape=7), observed=y)
        found = bc.exact().evidence

    def given(s):
        return stats.norm.pdf(y, 0, np.hypot(1, s)).prod()

    expected = given(1) if known_scale else integrate.quad(given, 0.5, 2, epsabs=0)[0] / 1.5
    assert "Gaussian" not in found.route
    assert found.log_z == pytest.approx(np.log(expected), abs=found.error + 1e-9)


def test_ours_stands_where_pymc_underflows_and_nothing_is_compiled(monkeypatch):
    monkeypatch.delattr(fallback, "compiled")
    with pm.Model():
        x = pm.Normal("x")
        pm.Bernoulli("y", pm.math.sigmoid(x), observed=0)
        pm.Bernoulli("z", pm.math.invprobit(x), observed=1)
        density = Density.of()
    points = np.array([[-900.0], [-40.0], [-7.0], [25.0], [40.0], [900.0]])
    witness.confirm(density, points)
    x = points[:, 0]
    expected = stats.norm.logpdf(x) + special.log_expit(-x) + special.log_ndtr(x)
    np.testing.assert_allclose(density.log_density(points), expected, rtol=1e-12)


def test_a_zero_likelihood_is_not_claimed_where_pymc_stabilises_its_graph(monkeypatch):
    monkeypatch.delitem(pointwise._ONE_PLUS, (1, "erf"))
    y = [0.1, 0.5, 1.2, 0.8, -3]
    with pm.Model():
        pm.SkewNormal("y", mu=pm.Normal("mu", 0, 0.05), sigma=1, alpha=15, observed=y)
        posterior = bc.exact()
    assert posterior.density.compiled == {"y"}
    assert posterior.evidence.log_z == pytest.approx(-661.7744493, abs=1e-6)


@pytest.mark.parametrize("method", ["auto", "importance", "smc"])
def test_an_estimate_is_held_to_the_same_witness(wrong_tanh, method):
    wrong_tanh(shift=0.3)
    with pm.Model():
        # A term that is zero wherever there is mass ties them, so there is no exact answer.
        a = pm.Normal("a", shape=8)
        pm.Normal("y", pt.tanh(a) + pt.maximum(a.sum() - 1000, 0), 0.5, observed=[0.4] * 8)
        found = bc.evidence(method=method, random_seed=0)
    assert found.reliable and found.method != "exact"
    assert found.log_z == pytest.approx(8 * saturating()[1], abs=4 * found.error)


def test_each_holds_every_data_set_to_the_witness(wrong_tanh):
    wrong_tanh()
    with pm.Model():
        pm.Normal("y", pt.tanh(pm.Normal("a")), 0.5, observed=pm.Data("seen", 0.0))
        table = bc.each(datasets=[{"seen": 0.4}]).table
    assert table["log_z"].iloc[0] == pytest.approx(saturating()[1], abs=1e-8)
