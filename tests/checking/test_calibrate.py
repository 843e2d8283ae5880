import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayescheck as bc
from bayescheck.checking.calibration.overall_verdict import judge
from bayescheck.inference.analysis import Analysis

pytestmark = pytest.mark.filterwarnings("error::bayescheck.BayescheckWarning")

QUICK_SECONDS = {"evidence": False, "random_seed": 1}


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Binomial("y", 40, pm.Beta("theta", 1, 1, initval=0.4), observed=7)
    return model


def successes(model):
    return int(model["y_data"].get_value())


def beta_draws(a, b, random_seed):
    draws = np.random.default_rng(random_seed).beta(a, b, (4, 500))
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"theta": (("chain", "draw"), draws)})})


def right(model, random_seed):
    return beta_draws(1 + successes(model), 41 - successes(model), random_seed)


def wrong_when_high(model, seed):
    count = successes(model)
    return beta_draws(1 + count, 41 - count + 3 * (count > 30), seed)


def test_a_right_sampler_passes_with_honest_evidence(model):
    result = bc.calibrate(model, right, repeats=30, random_seed=2)
    table = result.table
    assert result.verdict == "pass"
    assert table["log_z_exact"].to_numpy() == pytest.approx(-np.log(41))
    assert result.coverage >= stats.binom.ppf(0.001, 30, 0.95) / 30
    assert stats.kstest(table["theta_true"], "uniform").pvalue > 1e-3
    assert stats.kstest(table["theta_rank"], "uniform").pvalue > 1e-3
    assert list(model.named_vars) == ["theta", "y"]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdict"] == "pass"
    assert result.plot(kind="evidence").patches


def test_failures_are_placed_in_parameter_space(model):
    result = bc.calibrate(model, wrong_when_high, repeats=60, **QUICK_SECONDS)
    failed = result.table.index[result.table["verdict"] == "fail"]
    assert result.verdict == "fail"
    assert not result
    assert list(failed) == [n for n in range(60) if successes(result.model(n)) > 30]
    assert result.failure_rate == len(failed) / 60
    assert result.regions["failure_rate"].argmax() == 3
    assert "failures gather where the true theta" in str(result)
    assert len(result.plot().collections[-1].get_offsets()) == len(failed)


@pytest.mark.parametrize("method", ["nuts", "smc"])
def test_named_samplers(model, method):
    result = bc.calibrate(model, method, repeats=10, random_seed=1)
    assert result.verdict == "pass"
    assert result.table["evidence_z"].abs().max() < 5


def test_a_repeat_that_raises_is_recorded_and_bars_a_pass(model):
    def fragile(model, random_seed):
        if successes(model) < 5:
            raise RuntimeError("too few")
        return right(model, random_seed)

    result = bc.calibrate(model, fragile, repeats=25, **QUICK_SECONDS)
    raised = result.table.dropna(subset="problem")
    assert result.verdict == "inconclusive"
    assert set(raised["problem"]) == {"RuntimeError: too few"}
    assert (raised["theta_true"] < 0.35).all()


def test_each_thread_keeps_one_model_and_the_table_is_the_same(model):
    seen = []

    def sampler(model, random_seed):
        seen.append(model)
        return right(model, random_seed)

    with ThreadPoolExecutor(2) as pool:
        table = bc.calibrate(model, sampler, repeats=12, executor=pool, **QUICK_SECONDS).table
    assert len(set(map(id, seen))) <= 2
    pd.testing.assert_frame_equal(
        table, bc.calibrate(model, right, repeats=12, **QUICK_SECONDS).table
    )


def test_resuming_after_an_interrupt(model, tmp_path):
    calls = []

    def sampler(model, random_seed):
        calls.append(random_seed)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return right(model, random_seed)

    options = {"repeats": 12, "out": tmp_path, **QUICK_SECONDS}
    with pytest.raises(KeyboardInterrupt):
        bc.calibrate(model, sampler, **options)
    table = bc.calibrate(model, sampler, **options).table
    assert len(calls) == 13
    pd.testing.assert_frame_equal(
        table, bc.calibrate(model, right, repeats=12, **QUICK_SECONDS).table
    )
    pd.testing.assert_frame_equal(table, bc.calibrate(model, right, **options).table)
    for other in ("smc", lambda model, seed: beta_draws(1, 1, seed)):
        with pytest.raises(bc.BayescheckError, match="sampler"):
            bc.calibrate(model, other, **options)


def test_without_an_exact_answer_the_ranks_decide(model, monkeypatch):
    monkeypatch.setattr(Analysis, "exact", None)
    healthy = bc.calibrate(model, right, repeats=60, **QUICK_SECONDS)
    assert healthy.verdict == "inconclusive"
    assert [each.get_xlabel() for each in healthy.plot()] == [
        "rank of the true theta",
        "rank of the true log likelihood",
    ]
    ignores_data = bc.calibrate(
        model, lambda _, seed: beta_draws(1, 1, seed), repeats=60, **QUICK_SECONDS
    )
    assert ignores_data.verdict == "fail"
    assert ignores_data.findings[0].quantity == "log likelihood"


@pytest.mark.parametrize(
    ("passes", "failures", "score", "verdict"),
    [
        (199, 1, 0, "pass"),
        (196, 4, 0, "inconclusive"),
        (190, 10, 0, "fail"),
        (3, 0, 0, "inconclusive"),
        (200, 0, 3, "fail"),
    ],
)
def test_the_verdict_allows_for_false_alarms(passes, failures, score, verdict):
    table = pd.DataFrame({"verdict": ["pass"] * passes + ["fail"] * failures}).assign(
        exact=True, reliable=True, evidence_z=score, error_in_sds=0.1, finding="", problem=None
    )
    assert judge(table, alpha=0.002)[0] == verdict


def test_what_cannot_be_simulated_is_refused(model):
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("mu"), observed=0.0)
    with pm.Model() as hidden:
        pm.Potential("fit", -(pm.Normal("mu") ** 2))
    for arguments, options, complaint in [
        ((flat,), {}, "'mu' has an improper prior"),
        ((hidden,), {}, "no Potential"),
        ((model, "gibbs"), {}, "gibbs"),
        ((model,), {"repeats": 0}, "repeats"),
    ]:
        with pytest.raises(bc.BayescheckError, match=complaint):
            bc.calibrate(*arguments, **options)


@pytest.mark.parametrize(
    "source",
    [
        "import edited\ndef sampler(m, s): return draw(m, s, edited.EXTRA)",
        "from edited import EXTRA\ndef sampler(m, s): return draw(m, s, EXTRA)",
        "def sampler(m, s):\n from between import edited\n return draw(m, s, edited.EXTRA)",
        "import edited as e\nclass S:\n f = lambda _, m, s: draw(m, s, e.EXTRA)\nsampler = S().f",
    ],
)
def test_an_edit_to_an_imported_module_never_mixes_rows(model, tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "between.py").write_text("import edited")
    calls = []

    def draw(model, seed, extra):
        calls.append(seed)
        return beta_draws(1 + successes(model), 41 - successes(model) + (seed in extra), seed)

    def run(extra, repeats, remark="", out=tmp_path):
        (tmp_path / "edited.py").write_text(f"EXTRA = {extra}")
        (tmp_path / "mine.py").write_text(f"{source}\n{remark}")
        for name in ("mine", "between", "edited"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        mine = importlib.import_module("mine")
        mine.draw = draw
        calls.clear()
        return bc.calibrate(model, mine.sampler, repeats=repeats, out=out, **QUICK_SECONDS).table

    seeds = run([], 3)["seed"].tolist()
    run([], 3)
    assert not calls
    run([], 3, "# Another line of the script.")
    assert calls == seeds[:1]
    pd.testing.assert_frame_equal(run(seeds[2:], 4), run(seeds[2:], 4, out=None))
    with pytest.raises(bc.BayescheckError, match="another sampler"):
        run(seeds[:2], 4)
