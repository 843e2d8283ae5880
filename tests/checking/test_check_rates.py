"""A small seeded part of benchmarks/check_rates.py, and the errors that the rates rest on."""

from functools import partial

import check_scenarios as scenarios
import numpy as np
import pytest
from scipy import stats

from bayescheck.checking.autocorrelation import Autocorrelation
from bayescheck.checking.references.reference_summary import ReferenceSummary
from bayescheck.checking.scalar_comparison import MarginalTest
from bayescheck.checking.statistic import Row, favouring_weakest

TEN = {"groups": 9}


def verdicts(maker, name, settings, runs, resampled=False):
    case, rng = scenarios.example(name, **settings), np.random.default_rng(5)
    fits = (scenarios.as_fit(maker(case, rng), resampled) for _ in range(runs))
    return scenarios.verdicts(case, fits)[0]


def most(runs, rate):
    """The count that a rate at its target exceeds only once in a hundred seeds."""
    return stats.binom.isf(0.01, runs, rate)


@pytest.mark.parametrize(
    ("maker", "name", "settings", "runs"),
    [
        (scenarios.independent, "rare_events", {}, 100),
        (scenarios.independent, "small_sample", {}, 40),
        (scenarios.autoregressive, "longest_wait", {}, 100),
        (scenarios.autoregressive, "head_count", {}, 50),
        (scenarios.autoregressive, "many_groups", {}, 4),
        (scenarios.sticky, "change_point", {}, 40),
        (scenarios.copies, "dice", {}, 25),
        (scenarios.relatives, "straight_line", {}, 50),
    ],
)
def test_right_draws_pass(maker, name, settings, runs):
    counts = verdicts(maker, name, settings, runs, resampled=maker is scenarios.relatives)
    assert counts["fail"] <= most(runs, 0.002)
    assert runs - counts["pass"] <= most(runs, 0.02)


@pytest.mark.parametrize("maker", [scenarios.shifted, scenarios.narrowed], ids=["mean", "sd"])
def test_a_subtle_error_in_one_of_ten_parameters_fails(maker):
    assert 25 - verdicts(maker, "many_groups", TEN, 25)["fail"] <= most(25, 0.02)


@pytest.mark.parametrize(
    ("maker", "factor"),
    [
        (scenarios.independent, 1),
        (scenarios.autoregressive, 1.9 / 0.1),
        (partial(scenarios.autoregressive, rho=0.5), 1.5 / 0.5),
        (scenarios.sticky, 1.8 / 0.2),
        # 4,000 draws from 2,000 with weights whose mean square is e.
        (scenarios.copies, 1 + 2 * np.e),
    ],
)
def test_the_inflation_of_the_variance_is_that_of_theory(maker, factor):
    case, rng = scenarios.example("goals"), np.random.default_rng(2)
    found = []
    for _ in range(30):
        values = maker(case, rng)["theta"]
        found.append(
            Autocorrelation(values.reshape(-1, 1), resampled=False).inflation(values[None]).factor
        )
    # It errs on the safe side, by less than a tenth.
    margin = 4 * stats.sem(found, axis=None)
    assert factor - margin < np.mean(found) < 1.1 * factor + margin


def test_among_many_parameters_chains_that_differ_by_chance_cost_nothing():
    values = np.random.default_rng(4).normal(size=(1, 4, 1000))
    values -= values.mean(axis=2, keepdims=True)
    # F = 6 on 3 degrees of freedom, which one parameter in 2,000 reaches by chance.
    values += np.sqrt(4.5 / 1000) * np.array([1, 1, -1, -1])[:, None]
    alone, among = (
        Autocorrelation(np.empty((0, 0)), resampled=False, size=size) for size in (1, 100)
    )
    assert alone.inflation(values).factor == pytest.approx(6, rel=0.1)
    assert among.inflation(values).factor < 1.3


def test_the_band_holds_the_whole_ecdf_as_often_as_it_says():
    case, rng = scenarios.example("rare_events"), np.random.default_rng(3)
    reference_summary, left = ReferenceSummary.of_marginal(case.reference["theta"]), 0
    for _ in range(60):
        values = scenarios.autoregressive(case, rng, rho=0.5)["theta"]
        test = MarginalTest(
            "theta",
            values,
            reference_summary,
            Autocorrelation(values.reshape(-1, 1), resampled=False),
        )
        low, high = test.band(0.05)
        left += ((test.below < low) | (test.below > high)).any()
        assert (high - low).max() < 0.12
    assert left <= most(60, 0.05)


def test_a_thousand_slow_parameters_pass():
    assert verdicts(scenarios.autoregressive, "many_groups", {"groups": 999}, 1) == {"pass": 1}


def test_the_weakest_rows_get_more_of_alpha_and_the_sum_stays():
    rows = [Row("x", "mean", "mean", 0, 0, mcse, 0, 10, 1) for mcse in [0.1] + [0.02] * 99]
    levels = favouring_weakest(rows, np.full(100, 1e-6))
    assert levels == pytest.approx([25.75e-6] + [0.75e-6] * 99)


def test_one_very_slow_parameter_among_many_is_inconclusive():
    case, rng = scenarios.example("many_groups"), np.random.default_rng(6)
    draws = scenarios.independent(case, rng)
    name = max(draws, key=lambda name: draws[name].ndim)
    draws[name][..., 0] = scenarios.autoregressive(case, rng, 0.98)[name][..., 0]
    counts, [findings] = scenarios.verdicts(case, [scenarios.as_fit(draws)])
    assert counts == {"inconclusive": 1} and "a pass allows 1." in findings[-1].message
