import json
import shutil
from pathlib import Path

import journal_runs
import pytest
from journal_runs import RUNS


@pytest.mark.parametrize("name", RUNS)
def test_a_released_journal_resumes_without_recomputing(name, tmp_path):
    released = Path(journal_runs.__file__).with_name("journals") / f"{name}.jsonl"
    out = Path(shutil.copy(released, tmp_path))
    table = RUNS[name](out).table
    assert out.read_bytes() == released.read_bytes()
    saved = [json.loads(line)["row"]["log_z"] for line in out.read_text().splitlines()[1:]]
    assert table["log_z"].tolist() == saved
