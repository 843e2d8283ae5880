"""Public data sets that are kept beside the checkout, not in it."""

from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "data"


def data_path(name):
    path = FOLDER / f"{name}.csv"
    if not path.exists():
        pytest.skip(f"{path.name} is not beside the checkout")
    return path


def read(name):
    return pd.read_csv(data_path(name))
