import json
import os
import signal

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bayescheck as bc
from bayescheck.inference.analysis import Analysis
from bayescheck.model.density import Density
from bayescheck.solver import confirmed_draws
from bayescheck.solver.one_parameter import short_cut

pytestmark = pytest.mark.filterwarnings("error::bayescheck.BayescheckWarning")


def conversion(a=2):
    with pm.Model(coords={"visit": ["first", "second"]}) as model:
        converted = pm.Data("converted", [0, 1], dims="visit")
        pm.Bernoulli("y", pm.Beta("theta", a, 5), observed=converted, dims="visit")
    return model


def segments(count):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 60, count)
    return {f"s{n}": {"converted": rng.binomial(1, 0.3, size)} for n, size in enumerate(lengths)}


def test_conjugate_segments_of_any_length():
    model, data = conversion(), segments(40) | {"empty": {"converted": []}}
    result = bc.each(model, data)
    table = result.table
    a = np.array([2 + np.sum(each["converted"]) for each in data.values()])
    b = np.array([7 + len(each["converted"]) for each in data.values()]) - a
    assert list(table.index) == list(data)
    assert table["log_z"].to_numpy() == pytest.approx(special.betaln(a, b) - special.betaln(2, 5))
    assert table["theta_mean"].to_numpy() == pytest.approx(a / (a + b))
    assert table["theta_sd"].to_numpy() == pytest.approx(stats.beta(a, b).std())
    assert table["theta_high"].to_numpy() == pytest.approx(stats.beta(a, b).ppf(0.945))
    assert table["problem"].isna().all()
    assert model["converted"].get_value().tolist() == [0, 1]
    assert str(result).startswith("41 data sets, 41 with an exact answer.")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["table"][0]["data_set"] == "s0"
    assert result.plot().lines[0].get_xdata() == pytest.approx(np.sort(a / (a + b)))


def test_quadrature_over_data_frames_in_a_model_context():
    frames = [pd.DataFrame({"goals": each}) for each in ([1], [0, 3, 2, 2, 3])]
    with pm.Model():
        pm.Poisson("y", pm.Normal("theta", 2.5, 0.2), observed=pm.Data("goals", [4, 4]))
        table = bc.each(frames, ci_prob=None).table
    assert table["log_z"].tolist() == pytest.approx([-1.579838650056, -8.320333915928], abs=1e-9)
    assert table["theta_mean"].tolist() == pytest.approx([2.476260163, 2.463398624], abs=1e-5)
    assert "theta_low" not in table


def spike(theta):
    return pm.math.switch((theta - 1) ** 2 < 1e-14, 20.0, 0.0)


ONE_PARAMETER = {
    "smooth": (True, lambda y: pm.StudentT("y", 30, mu=pm.Normal("t", 0, 5), observed=y)),
    "skewed": (True, lambda y: pm.Exponential("y", pm.LogNormal("t", 0, 3), observed=y)),
    "bounded": (True, lambda y: pm.Normal("y", 4 * pm.Kumaraswamy("t", 2, 3), 2, observed=y)),
    "two modes": (False, lambda y: pm.Normal("y", pm.Normal("t", 0.3) ** 2 - 1, 0.1, observed=y)),
    "cut off": (False, lambda y: pm.Uniform("y", 0, pm.LogNormal("t"), observed=y)),
    "kinks": (False, lambda y: pm.Laplace("y", pm.Normal("t"), 1, observed=y)),
    "no sd": (False, lambda y: pm.Normal("y", 0, 1 + 0 * pm.HalfCauchy("t", 1), observed=y)),
    "spike": (False, lambda y: pm.Normal("y", spike(pm.Normal("t")) - 10, 5, observed=y)),
}


@pytest.mark.parametrize("name", ONE_PARAMETER)
def test_the_short_cut_agrees_with_exact_or_stands_aside(name):
    applies, build = ONE_PARAMETER[name]
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        build(pm.Data("x", [1.0]))
    for size in (2, 20, 200) if applies else (3,):
        pm.set_data({"x": rng.exponential(2, size)}, model=model)
        found = short_cut(Density.of(model), ["t"], [0.055, 0.945])
        assert (found is not None) == applies
        if found:
            (evidence, (numbers,)), truth = found, bc.exact(model)
            marginal = truth["t"]
            assert (
                abs(evidence.log_z - truth.evidence.log_z) <= evidence.error + truth.evidence.error
            )
            expected = [marginal.mean(), marginal.std(), *marginal.interval(0.89)]
            assert numbers == pytest.approx(expected, abs=1e-4 * marginal.std())


def test_data_in_the_prior_of_one_parameter():
    with pm.Model() as model:
        mu = pm.Logistic("mu", pm.Data("centre", 0.0), 1)
        pm.Deterministic("falling", -mu)
        pm.Deterministic("square", mu**2)
    data = [{"centre": each} for each in (0.0, 1e4)]
    table = bc.each(model, data, var_names=["falling"]).table
    assert table["falling_low"].tolist() == pytest.approx(stats.logistic([0, -1e4]).ppf(0.055))
    square = bc.each(model, data[:1], var_names="square").table
    assert square.at[0, "square_high"] == pytest.approx(stats.logistic.isf(0.0275) ** 2, rel=1e-3)


def test_each_data_set_may_bring_its_coordinates():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Binomial("y", 10, rate, observed=pm.Data("count", [0, 0], dims="arm"), dims="arm")
    data = {"two": {"count": [1, 2]}, "three": {"count": [3, 4, 5], "arm": ["b", "c", "a"]}}
    table = bc.each(model, data).table
    assert table["rate[a]_mean"].tolist() == pytest.approx([2 / 12, 6 / 12])
    assert table["rate[c]_mean"].isna().tolist() == [True, False]
    assert table["log_z"].tolist() == pytest.approx(-np.log(11) * np.array([2, 3]))


def test_bad_data_sets_get_a_problem_and_no_number():
    bad = [[0.5], [np.nan], [2], [[0, 1]], ["yes"], [[0], [0, 1]], np.ma.array([0, 1], mask=[0, 1])]
    data = [{"converted": each} for each in ([1], *bad)]
    data += [{"converted": [1], "visit": ["a", "b"]}, {"convertd": [1]}]
    with pytest.warns(bc.BayescheckWarning, match="9 of 10"):
        table = bc.each(conversion(), data).table
    assert table["log_z"].notna().tolist() == [True] + [False] * 9
    assert table["problem"].isna().tolist() == table["reliable"].tolist() == [True] + [False] * 9


@pytest.mark.parametrize(
    ("data", "options", "complaint"),
    [
        ({}, {}, "no data sets"),
        ({"a": [0, 1]}, {}, "'a' is a list"),
        ({"a": {"y": [1]}}, {}, "converted"),
        (segments(1), {"var_names": ["mu"]}, "'mu'"),
        (segments(1), {"ci_prob": 89}, "ci_prob"),
        (segments(1), {"method": "guess"}, "guess"),
    ],
)
def test_a_wrong_call_is_refused(data, options, complaint):
    with pytest.raises(bc.BayescheckError, match=complaint):
        bc.each(conversion(), data, **options)


def test_an_improper_prior_has_summaries_but_no_evidence():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=pm.Data("x", [0.0]))
    with pytest.warns(bc.BayescheckWarning, match="mu"):
        (row,) = bc.each(model, [{"x": [1.0, 2.0]}]).table.to_dict("records")
    assert np.isnan(row["log_z"])
    assert row["mu_mean"] == pytest.approx(1.5)
    accepted = bc.each(model, [{"x": [1.0, 2.0]}], improper=["mu"]).table["log_z"]
    truth = integrate.quad(lambda mu: stats.norm.pdf([1, 2], mu).prod(), -9, 9)[0]
    assert accepted[0] == pytest.approx(np.log(truth))


def test_without_an_exact_answer_each_data_set_is_sampled(monkeypatch):
    monkeypatch.setattr(Analysis, "exact", None)
    data = [{"converted": [1] * count} for count in (3, 30)]
    table = bc.each(conversion(), data, method="importance", random_seed=1).table
    posterior = stats.beta([5, 32], 5)
    assert table["reliable"].all()
    assert (abs(table["theta_mean"] - posterior.mean()) < 4 * posterior.std() / 1000**0.5).all()


def test_a_rerun_computes_only_new_and_changed_data_sets(tmp_path):
    data, out = segments(6), tmp_path / "rows.jsonl"
    bc.each(conversion(), segments(6), out=out)
    data |= {"s0": {"converted": [1, 1, 1]}, "new": {"converted": [0]}}
    resumed = bc.each(conversion(), data, out=out)
    assert len(out.read_text().splitlines()) == 1 + 6 + 2
    assert resumed.table.equals(bc.each(conversion(), data).table)
    with pytest.raises(bc.BayescheckError, match="in its model"):
        bc.each(conversion(a=3), data, out=out)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    # Dask would otherwise go on calling the killed worker for half a minute.
    patience = pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "5s"})
    with cluster, patience, distributed.Client(cluster) as client:
        yield client


def test_dask_gives_the_same_tables_though_a_worker_is_killed(client, tmp_path):
    killed = tmp_path / "killed"

    def sampler(model, random_seed):
        if model["converted"].get_value().any() and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return bc.exact(model).sample(1000, random_seed=random_seed)

    options = {"repeats": 20, "evidence": False, "random_seed": 1}
    model = conversion()
    workers = set(client.run(os.getpid).values())
    on_dask = bc.calibrate(model, sampler, executor=client.get_executor(), **options)
    client.wait_for_workers(2)
    assert killed.exists()
    assert set(client.run(os.getpid).values()) != workers
    assert on_dask.table["problem"].isna().all()
    pd.testing.assert_frame_equal(on_dask.table, bc.calibrate(model, sampler, **options).table)


def test_dask_serves_each_compare_and_sensitivity(client):
    def build(a):
        with pm.Model() as model:
            pm.Binomial("y", 10, pm.Beta("theta", a, 5), observed=7)
        return model

    calls = [
        (bc.each, (conversion(), segments(300)), {}),
        (bc.each, (conversion(), segments(4)), {"method": "smc"}),
        (bc.compare, ({"a": build(1), "b": build(9)},), {"method": "importance"}),
        (bc.sensitivity, (build, {"a": [1, 2, 3]}), {"null": lambda p: p["theta"] < 0.5}),
    ]
    for call, arguments, options in calls:
        alone = call(*arguments, random_seed=1, **options).table
        on_dask = call(*arguments, random_seed=1, executor=client, **options).table
        pd.testing.assert_frame_equal(on_dask, alone, check_exact=True)


def two_modes():
    with pm.Model() as model:
        x, weight = pm.Normal("x", 0, 10), pm.Data("weight", 0.5)
        pm.NormalMixture("y", [weight, 1 - weight], [x + 6, x - 7], 0.3, observed=0.0)
        pm.Deterministic("ratio", 1 / (x - 7))
    return model


def two_modes_moments(weight):
    centres, variance = np.array([-6, 7]), 1 / (1 / 100 + 1 / 0.09)
    shares = np.array([weight, 1 - weight]) * stats.norm.pdf(centres, 0, np.sqrt(100.09))
    shares, means = shares / shares.sum(), centres * variance / 0.09
    return shares @ means, np.sqrt(variance + shares @ means**2 - (shares @ means) ** 2)


def test_sampled_summaries_cover_both_modes_and_state_their_error(monkeypatch):
    monkeypatch.setattr(Analysis, "exact", None)
    weights = [0.1, 0.5, 0.8]
    data = [{"weight": each} for each in weights]
    table = bc.each(two_modes(), data, method="importance", random_seed=1).table
    assert table["reliable"].all()
    for column, truth in zip(
        ("x_mean", "x_sd"), np.transpose([*map(two_modes_moments, weights)]), strict=True
    ):
        assert (abs(table[column] - truth) < 4 * table[f"{column}_error"]).all()
        assert (table[f"{column}_error"] < 0.1).all()
    with pytest.warns(bc.BayescheckWarning, match="ratio .* left empty"):
        ratio = bc.each(two_modes(), data[:1], var_names="ratio", method="smc", random_seed=1).table
    assert ratio["ratio_mean"].isna().all() and ratio["ratio_low"].notna().all()


def test_summaries_that_nothing_confirms_are_unreliable(monkeypatch):
    monkeypatch.setattr(Analysis, "exact", None)
    monkeypatch.setattr(confirmed_draws, "disagree", lambda *estimates, slack: True)
    with pytest.warns(bc.BayescheckWarning, match="do not rely"):
        table = bc.each(conversion(), segments(1), method="importance", random_seed=1).table
    assert table["theta_mean"].notna().all() and not table["reliable"].any()


def test_an_index_out_of_range_is_that_rows_problem():
    with pm.Model() as model:
        effect = pm.Normal("effect", shape=2)
        pm.Normal("y", effect[pm.Data("group", [0, 1])], observed=[0.5, 1.0])
    data = [{"group": each} for each in ([1, 0], [0, 2], [-3, 0], [0, -1])]
    with pytest.warns(bc.BayescheckWarning, match="2 of 4"):
        table = bc.each(model, data).table
    assert table["effect[0]_mean"].tolist() == pytest.approx(
        [0.5, np.nan, np.nan, 0.25], nan_ok=True
    )
    assert (
        table["problem"].iloc[1:3].str.contains("cannot be computed with these data: index").all()
    )
