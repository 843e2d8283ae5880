"""Exact posteriors, honest evidence and checks of samplers for PyMC models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayescheck import examples, testing
    from bayescheck.batch.each import Batch, each
    from bayescheck.checking.calibration.calibrate import Calibration, calibrate
    from bayescheck.checking.check import Check, check
    from bayescheck.checking.references.handwritten import Reference
    from bayescheck.comparison.bayes_factor import BayesFactor, bayes_factor
    from bayescheck.comparison.compare import Comparison, compare
    from bayescheck.comparison.sensitivity import Sensitivity, sensitivity
    from bayescheck.core.errors import BayescheckError, NoEvidence, NoExactAnswer
    from bayescheck.core.evidence_record import Evidence
    from bayescheck.core.findings import BayescheckWarning, Finding
    from bayescheck.inference.evidence import evidence
    from bayescheck.reporting.report import report
    from bayescheck.samplers.sample import sample
    from bayescheck.solver.exact import ExactPosterior, exact

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "BayesFactor",
    "BayescheckError",
    "BayescheckWarning",
    "Calibration",
    "Check",
    "Comparison",
    "Evidence",
    "ExactPosterior",
    "Finding",
    "NoEvidence",
    "NoExactAnswer",
    "Reference",
    "Sensitivity",
    "bayes_factor",
    "calibrate",
    "check",
    "compare",
    "each",
    "evidence",
    "exact",
    "examples",
    "report",
    "sample",
    "sensitivity",
    "testing",
]

# Names load on first use, so that `bayescheck --help` does not wait for PyMC.
_HOMES = {
    "comparison.bayes_factor": ("BayesFactor", "bayes_factor"),
    "comparison.compare": ("Comparison", "compare"),
    "comparison.sensitivity": ("Sensitivity", "sensitivity"),
    "core.errors": ("BayescheckError", "NoEvidence", "NoExactAnswer"),
    "core.evidence_record": ("Evidence",),
    "core.findings": ("BayescheckWarning", "Finding"),
    "checking.calibration.calibrate": ("Calibration", "calibrate"),
    "checking.check": ("Check", "check"),
    "batch.each": ("Batch", "each"),
    "inference.evidence": ("evidence",),
    "solver.exact": ("ExactPosterior", "exact"),
    "samplers.sample": ("sample",),
    "checking.references.handwritten": ("Reference",),
    "reporting.report": ("report",),
}


def __getattr__(name: str) -> Any:
    if name in ("examples", "testing"):
        return import_module(f"{__name__}.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
