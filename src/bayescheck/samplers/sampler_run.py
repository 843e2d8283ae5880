"""What a sampler hands back, and the evidence that travels with its fit."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from bayescheck.core.arrays import Array
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding

EVIDENCE_ATTRIBUTE = "log_density_integral"


@dataclass(frozen=True)
class Run:
    """`points` are (chain, draw, size) and `stats` (chain, draw).

    `integral` is that of the model's density as written, if the sampler estimates it.
    """

    points: Array
    stats: Mapping[str, Array] = field(default_factory=dict)
    integral: Evidence | None = None

    @property
    def attrs(self) -> dict[str, Any]:
        if self.integral is None:
            return {}
        return {"resampled": 1, EVIDENCE_ATTRIBUTE: json.dumps(self.integral.to_dict())}


def stored_integral(fit: xr.DataTree, sampler: str) -> Evidence | None:
    """What `sampler` estimated while it made this fit; None if another made it."""
    attrs = fit["posterior"].attrs
    if attrs.get("sampler") != sampler or EVIDENCE_ATTRIBUTE not in attrs:
        return None
    fields = json.loads(attrs[EVIDENCE_ATTRIBUTE])
    numbers = {name: float("nan" if fields[name] is None else fields[name]) for name in _NUMBERS}
    findings = tuple(Finding(**each) for each in fields["findings"])
    return Evidence(**fields | numbers | {"findings": findings})


_NUMBERS = ("log_z", "error")
