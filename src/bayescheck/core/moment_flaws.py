"""Why a mean or an sd is not given.

Moments travel as an array with a column for each element and five rows: the mean, the sd, the
mean's Monte Carlo error (mostly 0), and the `Flaw` of the mean and of the sd.
"""

import warnings
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import NoExactAnswer
from bayescheck.core.findings import BayescheckWarning

MOMENTS = ("mean", "sd")
MOST_NOTES_SHOWN = 3


class Flaw(IntEnum):
    NONE = 0
    IMPRECISE = 1
    """The one flaw that leaves a value, which is an estimate."""
    UNSETTLED = 2
    HEAVY = 3
    ABSENT = 4
    POLE = 5
    UNDEFINED = 6


REASONS = {
    Flaw.IMPRECISE: "is an estimate from exact draws, short of the stated accuracy",
    Flaw.UNSETTLED: "cannot be confirmed, and may not exist: its integral does not settle",
    Flaw.HEAVY: "does not exist, or has a tail too heavy to confirm",
    Flaw.ABSENT: "does not exist: both tails are too heavy",
    Flaw.POLE: "does not exist: there is a pole, as of a division by zero, where there is density",
    Flaw.UNDEFINED: "does not exist: the value is NaN or infinite with positive probability",
}


def packed(values: Array, flaws: Array, errors: Array | float = 0.0) -> Array:
    """The five rows, from `values` and `flaws`, both (2, elements)."""
    values = np.where(flaws > Flaw.IMPRECISE, np.nan, values)
    return np.vstack([values, np.where(np.isnan(values[0]), 0.0, errors), flaws])


def note(flaws: Array, label: str) -> str:
    """What is wrong with one element's mean and sd."""
    mean, sd = map(Flaw, flaws.astype(int))
    if mean is sd:
        return f"The mean of {label!r}, like its sd, {REASONS[mean]}."
    pairs = zip(MOMENTS, (mean, sd), strict=True)
    return " ".join(f"The {name} of {label!r} {REASONS[flaw]}." for name, flaw in pairs if flaw)


def noted(table: Any, notes: dict[str, str]) -> Any:
    """`table` with the `notes` on its rows in its `attrs`. It warns if there are any."""
    if notes:
        table.attrs["notes"] = notes
        more = f" For {len(notes) - MOST_NOTES_SHOWN} more, see `.attrs['notes']`."
        text = " ".join(list(notes.values())[:MOST_NOTES_SHOWN])
        text += more * (len(notes) > MOST_NOTES_SHOWN)
        warnings.warn(text, BayescheckWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
    return table


def confirmed(column: Array, which: int, subject: str) -> float:
    """One element's mean (0) or sd (1), or a refusal."""
    flaw = Flaw(int(column[3 + which]))
    if flaw is Flaw.NONE:
        return float(column[which])
    remedy = "Use quantiles, or a bounded function of it."
    if flaw is Flaw.IMPRECISE:
        error = f", with a standard error of {column[2]:.1g}" * (which == 0)
        remedy = (
            f"It is about {column[which]:.5g}{error}. Average over `.sample()` for such values."
        )
    raise NoExactAnswer(f"The {MOMENTS[which]} of {subject} {REASONS[flaw]}. {remedy}")
