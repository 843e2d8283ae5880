"""What it takes to repeat a report."""

import platform
from collections.abc import Mapping
from importlib.metadata import version

import pandas as pd

from bayescheck import __version__
from bayescheck.reporting.blocks import Section, table

_PACKAGES = ("pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "numba")


def versions() -> dict[str, str]:
    installed = {name: version(name) for name in _PACKAGES}
    return {"bayescheck": __version__, "python": platform.python_version(), **installed}


def provenance(facts: Mapping[str, object]) -> Section:
    software = ", ".join(f"{name} {number}" for name, number in versions().items())
    rows = pd.Series({**facts, "software": software}, dtype=str, name="").to_frame()
    return Section("Seeds and versions", [table(rows)])
