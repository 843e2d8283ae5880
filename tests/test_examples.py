import numpy as np
import pytest
from check_scenarios import as_fit, example, independent, solved

import bayescheck as bc
from bayescheck.checking.check import check_fits
from bayescheck.model.density import Density

KINDS = (
    "conjugate skewed heavy-tailed correlated funnel multimodal constrained discrete hierarchical"
)


def test_every_kind_of_posterior_has_an_example():
    assert len(bc.examples.names()) >= 12
    for tag in KINDS.split():
        assert bc.examples.names(tag)
    assert bc.examples.names("multimodal") == ["two_modes"]


@pytest.mark.parametrize("name", bc.examples.names())
def test_the_hand_written_answer_is_the_exact_one(name):
    case = example(name)
    exact, moments = solved(case), case.reference.moments()
    assert case.reference.log_z == pytest.approx(exact.evidence.log_z, abs=1e-4)
    whole = len(moments) == len(exact.free_labels)
    rng = np.random.default_rng(0)
    fit = as_fit(independent(case, rng)) if whole else exact.sample(4000, random_seed=rng)
    result = check_fits(Density.of(case.model), {"draws": fit}, exact, reference=case.reference)
    assert result, result
    assert "hand-written reference confirms" in str(result)


def test_settings_and_variants_reach_the_model_and_its_reference():
    model, reference = bc.examples.load("head_count", seen=3, chance=0.5, expected=4)
    assert reference["animals"].mean() == 3 + 2
    assert Density.of(model).observed["seen"] == 3
    season = bc.examples.load("goals", variant="whole season")
    assert season.reference.log_z == pytest.approx(-807.2555801018)


def test_a_file_in_the_working_folder_does_not_stand_in(tmp_path, monkeypatch):
    (tmp_path / "dice").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert "constrained" in bc.examples.load("dice").tags


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bc.examples.names("hard"), "Choose from: .*funnel"),
        (lambda: bc.examples.load("die"), "Choose from: .*dice"),
        (lambda: bc.examples.load("dice", faces=3), "no setting 'faces'"),
        (lambda: bc.examples.load("goals", variant="cup"), "'one match'"),
    ],
)
def test_an_unknown_name_is_refused(call, message):
    with pytest.raises(bc.BayescheckError, match=message):
        call()
