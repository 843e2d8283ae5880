"""Laplace's approximation: a Normal at each mode, on the unconstrained scale."""

import numpy as np
from scipy import special

from bayescheck.core.errors import BayescheckError
from bayescheck.core.evidence_record import Evidence
from bayescheck.core.findings import Finding
from bayescheck.estimators.search import Search


def laplace(search: Search, rng: np.random.Generator) -> Evidence:
    """Never reliable: its error is a bias, of which it knows nothing."""
    modes = search.modes(rng)
    if not modes:
        raise BayescheckError(
            "The posterior has no smooth mode for Laplace's approximation to expand about. "
            'Use method="auto".'
        )
    finding = Finding(
        "problem",
        "Laplace's method is an approximation, with an error of unknown size.",
        'Use method="auto" for an error bar.',
    )
    log_z = float(special.logsumexp([mode.log_mass for mode in modes]))
    route = "a Normal at the mode" if len(modes) == 1 else f"a Normal at each of {len(modes)} modes"
    return Evidence(log_z, np.nan, "laplace", False, (finding,), route)
