import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest

from bayescheck import BayescheckError
from bayescheck.studies.model_file import load
from bayescheck.studies.plan import plan

COUNTS = """
import pymc as pm

def model(data, sd=1):
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfNormal("rate", sd), observed=data["count"])
    return model
"""


@pytest.fixture
def write(tmp_path):
    def write(text, name="mine.py"):
        (tmp_path / name).write_text(textwrap.dedent(text))
        return tmp_path / name

    return write


def settings(*arguments, **options):
    (study,) = plan(*arguments, **options)
    return {variant.name: variant.settings for variant in study.variants}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def model(data):\n    return 1 / 0\n", r"line 2:\n    return 1 / 0\nZeroDivisionError"),
        ("import absent_package\n", r"line 1:\n    import absent_package\nModuleNotFoundError"),
        ("\ndef model(data)\n", r"line 2:\n    def model\(data\)\nSyntaxError"),
        ("raise SystemExit(0)\n", "line 1"),
        ("x = 1\n", "no function `model`"),
        ("def model(data):\n    pass\n", "returned 'NoneType', not a pm.Model"),
    ],
)
def test_a_fault_in_the_file_is_shown_at_its_line(write, source, message):
    with pytest.raises(BayescheckError, match=rf"mine\.py.*{message}"):
        load(write(source)).model(None)


def test_an_unknown_model_lists_the_bundled_ones():
    with pytest.raises(BayescheckError, match=r"'goal' is neither.*bernoulli"):
        load("goal")


def test_a_fractional_count_is_refused_before_pymc_truncates_it(write):
    file = load(write(COUNTS))
    with pytest.raises(BayescheckError, match=r"(?s)line 6.*number 2 is 2\.7"):
        file.model(pd.DataFrame({"count": [1, 2.7]}))
    assert file.model(pd.DataFrame({"count": [1.0, 2.0]}))["y"].tag.observations.data.sum() == 3


def test_a_missing_column_names_those_that_are_there(write):
    (study,) = plan([write(COUNTS)], data=write("n,day\n1,Monday\n", "t.csv"))
    with pytest.raises(BayescheckError, match=r"(?s)'count'.*columns n, day \(text\)"):
        study.variants[0].model()


def test_missing_data_are_asked_for(write):
    with pytest.raises(BayescheckError, match="--data"):
        plan([write(COUNTS)])[0].variants[0].model()


def test_headers_take_the_spelling_of_the_file(write):
    source = 'def model(data):\n    return data.Dose, data["y"], "y ~ body_mass + (1|g)"\n'
    (study,) = plan([write(source)], data=write("dose,Y,Body Mass,G,Other\n1,2,3,4,5", "t.csv"))
    assert list(study.data.table) == ["Dose", "y", "body_mass", "g", "Other"]


def test_set_changes_every_variant_or_one():
    found = settings(["bernoulli"], assignments=["B.alpha=8", "alpha=2", "successes=3"])
    assert [each["alpha"] for each in found.values()] == [2, 8, 2]
    assert [each["successes"] for each in found.values()] == [3, 3, 3]


def test_scenarios_give_way_to_the_users_data(write):
    table = write("goals\n1\n2\n", "league.csv")
    assert settings(["goals"], data=table) == {"league": {}}
    assert settings(["goals"], assignments=["goals=[2, 0]"]) == {"as set": {"goals": [2, 0]}}
    assert list(settings(["bernoulli"], data=table)) == ["A", "B", "C"]
    with pytest.raises(BayescheckError, match="takes the place of --set goals"):
        plan(["goals"], data=table, assignments=["goals=3"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assignments": ["sucesses=3"]}, "'sucesses'.*Choose from: successes"),
        ({"assignments": ["successes"]}, "not KEY=VALUE"),
        ({"assignments": ["D.alpha=1"]}, "no variant 'D'.*A, B, C"),
        ({"variants": ["D"]}, "no variant 'D'"),
    ],
)
def test_mistaken_options_are_refused(options, message):
    with pytest.raises(BayescheckError, match=message):
        plan(["bernoulli"], **options)


def test_a_setting_that_the_file_never_mentions_gets_a_warning(write):
    with pytest.warns(UserWarning, match="'sdd'"):
        plan([write("def model(data, **settings):\n    settings['sd']\n")], assignments=["sdd=1"])


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("goals", {"goals": [1, 2.7]}, "goals is 2.7 in match 2"),
        ("goals", {"goals": [-1]}, "goals is -1 in match 1"),
        ("goals", {"goals": [1, np.nan]}, "goals is nan in match 2"),
        ("goals", {"home_goals": [3], "away_goals": [-1]}, "away_goals is -1"),
        ("goals", {"home_goals": [3]}, "needs a column goals"),
        ("bernoulli", {"successes": [11], "trials": [10]}, "11 successes in 10 trials"),
        ("bernoulli", {"successes": [1], "trials": [2.5]}, "whole numbers"),
    ],
)
def test_the_studies_refuse_impossible_data(name, table, message):
    with pytest.raises(BayescheckError, match=message):
        load(name).model(pd.DataFrame(table))


@pytest.mark.parametrize("arguments", [["--help"], ["list"]])
def test_quick_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "bayescheck", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pymc", "matplotlib"}
    assert ("bernoulli" if arguments == ["list"] else "evidence") in done.stdout
