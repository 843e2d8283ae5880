import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from browser import laid_out

import bayescheck as bc
from bayescheck.reporting import blocks, files

NAMES = ["<b>bold", "$x_$", "1|g", "año"]


@pytest.fixture(scope="module")
def odd_names():
    with pm.Model(coords={"<i>": ["<script>alert(1)</script>"]}) as model:
        rates = [pm.Beta(name, 2, 2) for name in NAMES[:3]]
        rates.append(pm.Beta(NAMES[3], 2, 2, dims="<i>"))
        for place, rate in enumerate(rates):
            pm.Binomial(f"<u>$y_$ {place}", 10, rate, observed=[place + 3])
    return model


def text_of(path):
    return re.sub(r"<style>.*?</style>|<[^>]*>", "", path.read_text("utf-8"), flags=re.DOTALL)


def test_names_stay_text_in_every_kind_of_result(odd_names, tmp_path):
    exact = bc.exact(odd_names)
    results = {
        "<b>check": bc.check(odd_names, exact.sample(2000, random_seed=1)),
        "exact": exact,
        "evidence": exact.evidence,
        "compare": bc.compare({"<b>": odd_names, "$x_$": odd_names}),
        "hypothesis": bc.bayes_factor(odd_names, null={"$x_$": 0.5}),
    }
    figures, style = plt.get_fignums(), dict(plt.rcParams)
    path = bc.report(results, tmp_path / "new" / "report.html", title="<b>title")
    assert (plt.get_fignums(), dict(plt.rcParams)) == (figures, style)
    page = laid_out(path, 375, tmp_path)
    assert not {"b", "i", "u", "script"} & set(page["tags"])
    for name in [*NAMES, "<b>title", "<b>check", "<script>alert(1)</script>"]:
        assert name in page["text"]
    assert page["overflow"] == 0
    assert all(page["images"])
    for result in results.values():
        assert "<b>" not in result._repr_html_()


def test_five_hundred_parameters_stay_small_and_show_the_worst_first(tmp_path):
    with pm.Model() as model:
        rate = pm.Beta("rate", 2, 2, shape=500)
        pm.Binomial("y", 20, rate, observed=np.arange(500) % 20)
    fit = bc.exact(model).sample(1000, random_seed=1)
    fit.posterior["rate"].values[..., 417] *= 0.9
    path = bc.report(bc.check(model, fit), tmp_path / "report.html")
    assert path.stat().st_size < 1_000_000
    assert "FAIL" in text_of(path).strip()[:100]
    assert re.search('alt="Draws of ([^ ]*)', path.read_text("utf-8"))[1] == "rate[417]"
    assert "more rows" in text_of(path)


@pytest.mark.parametrize("value", [np.nan, 0.5])
def test_broken_draws_still_get_a_report(value, tmp_path):
    model = bc.examples.load("bernoulli").model
    fit = bc.exact(model).sample(400, random_seed=1)
    fit.posterior["theta"].values[:] = value
    assert "PASS" not in text_of(bc.report(bc.check(model, fit), tmp_path / "report.html"))


def test_an_unreliable_result_leads_the_page(tmp_path):
    doubt = bc.Finding("problem", "The weights are degenerate.")
    results = [bc.Evidence(-1.0, 0.1, "smc"), bc.Evidence(-9.0, 0.1, "bridge", False, (doubt,))]
    text = text_of(bc.report(results, tmp_path / "report.html"))
    assert text.index("INCONCLUSIVE: 1 of the 2") < text.index("weights are degenerate")


@pytest.mark.parametrize("given", [[], None, "text", [1], {"a": pd.DataFrame()}])
def test_only_results_are_reported(given, tmp_path):
    with pytest.raises(bc.BayescheckError, match="Pass results"):
        bc.report(given, tmp_path / "report.html")


def test_only_our_own_files_are_replaced(tmp_path):
    path = tmp_path / "report.html"
    bc.report(bc.Evidence(-1.25, 0.1, "smc"), path)
    assert "-7.50" in text_of(bc.report(bc.Evidence(-7.5, 0.1, "smc"), path))
    path.write_text("<p>My notes on bayescheck</p>")
    for place in (path, tmp_path, path / "below.html"):
        with pytest.raises(bc.BayescheckError, match="another place"):
            bc.report(bc.Evidence(-1.0, 0.1, "smc"), place)
    assert path.read_text() == "<p>My notes on bayescheck</p>"


def test_a_full_disk_leaves_the_old_files_whole(tmp_path, monkeypatch):
    old = files.json_bytes(files.STAMP | {"run": 1})
    files.write({tmp_path / "a.json": old})
    write_bytes = Path.write_bytes

    def fill_up(path, content):
        write_bytes(path, content[:5])
        if content == b"second":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(bc.BayescheckError, match="No space"):
        files.write({tmp_path / "a.json": b"first", tmp_path / "b.json": b"second"})
    assert [json.loads(each.read_text())["run"] for each in tmp_path.iterdir()] == [1]


def test_digits_follow_the_error_column():
    frame = pd.DataFrame({"x": [0.0912345], "x error": [0.00123], "n": [3], "gap": [np.nan]}, ["a"])
    assert blocks.table(frame).rows == [("a", "0.0912 ± 0.0012", "3", "")]


@pytest.fixture
def saved_draws(tmp_path):
    with pm.Model(coords={"day": pd.date_range("2024", periods=2), "arm": ["a", "é"]}) as model:
        rate = pm.Beta("rate", 1, 1, dims=("day", "arm"))
        pm.Deterministic("high", rate > 0.5)
        pm.Bernoulli("y", rate, observed=np.eye(2), dims=("day", "arm"))
    contents = {tmp_path / "a.nc": files.netcdf_bytes(bc.exact(model).sample(50, random_seed=1))}
    files.write(contents)
    return contents


def test_draws_that_the_user_has_changed_are_kept(saved_draws):
    [(path, ours)] = saved_draws.items()
    files.write(saved_draws)
    for place, released in [("loo/k", False), ("loo/k", True), ("posterior/odds", False)]:
        path.write_bytes(ours)
        fit = xr.load_datatree(path, engine="h5netcdf")
        if released:
            del fit.attrs["checksum"]
            fit.to_netcdf(path, engine="h5netcdf")
            files.require_replaceable(path)
        fit[place] = xr.DataArray(1.0)
        fit.to_netcdf(path, engine="h5netcdf")
        with pytest.raises(bc.BayescheckError, match="added to"):
            files.write(saved_draws)
        assert xr.load_datatree(path, engine="h5netcdf")[place] == 1


def test_truncated_draws_are_refused_with_the_cause(saved_draws):
    [(path, ours)] = saved_draws.items()
    for length in (6, 100, len(ours) // 2):
        path.write_bytes(ours[:length])
        with pytest.raises(bc.BayescheckError, match=r"a\.nc is truncated"):
            files.write(saved_draws)


def test_an_exact_posterior_alone_is_one_result_and_not_a_list_of_labels(tmp_path):
    with pm.Model():
        pm.Binomial("y", 10, pm.Beta("chance", 1, 1), observed=3)
        path = bc.report(bc.exact(), tmp_path / "exact.html")
    assert "Beta(4, 8)" in path.read_text()
