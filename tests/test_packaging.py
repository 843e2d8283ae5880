import os
import subprocess
import sys
from pathlib import Path

import pytest

from bayescheck.studies.model_file import bundled

ROOT = Path(__file__).resolve().parents[1]

PROBE = """
from bayescheck.reporting import html
from bayescheck.studies.model_file import load
assert "<style>" in html.page("title", [], [])
print(load("goals").path)
"""


def test_a_built_wheel_holds_the_models_and_the_templates(tmp_path):
    pytest.importorskip("uv")
    install = ["pip", "install", "--no-deps", "--python", sys.executable, "--target", tmp_path]
    subprocess.run([sys.executable, "-m", "uv", *install, ROOT], check=True)
    found = subprocess.run(
        [sys.executable, "-c", PROBE],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    models = tmp_path.resolve() / "bayescheck" / "models"
    assert Path(found.stdout.strip()) == models / "goals.py"
    assert sorted(each.stem for each in models.glob("*.py")) == bundled()
