"""The words that comparisons share."""

import math
from collections.abc import Mapping
from typing import Any

from bayescheck.core.digits import from_log

GRADES = {1: "weak", 3: "moderate", 10: "strong", 30: "very strong", 100: "extreme"}
"""The grade that begins at each Bayes factor: Jeffreys's steps."""


def favour(first: str, second: str, log_bf: float, error: float) -> str:
    """A sentence on which of the two the data favour; `log_bf` is for the first."""
    if abs(log_bf) <= 2 * error + 1e-9:
        return f"The data do not separate {first} from {second}: the Bayes factor is about 1."
    winner, loser = (first, second) if log_bf > 0 else (second, first)
    if math.isinf(log_bf):
        return f"The data are impossible under {loser}, which leaves {winner}."
    size = abs(log_bf)
    grade = [word for start, word in GRADES.items() if size >= math.log(start)][-1]
    factor = from_log(size, digits=4 if error < 1e-3 else 3 if error < 1e-2 else 2)
    if math.log(10) <= size < math.log(1e6):
        factor = f"{float(factor):,g}"
    return f"The data favour {winner} over {loser} by a Bayes factor of {factor}: {grade} evidence."


def chance(probability: float) -> str:
    return "above 0.999" if probability > 0.999 else f"{probability:.3g}"


def value_text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def setting_text(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value_text(value)}" for name, value in setting.items())
