"""What a result has to say beside its numbers."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


class BayescheckWarning(UserWarning):
    """A result was returned that should not be relied on."""


@dataclass(frozen=True)
class Finding:
    """One observation, its likely cause and what to do about it.

    A "problem" decides a verdict or makes an estimate unreliable, a "warning" deserves a look,
    and a "note" says what was or was not checked. `size` is an error in posterior sds.
    """

    severity: Literal["problem", "warning", "note"]
    message: str
    remedy: str = ""
    cause: str = ""
    quantity: str | None = None
    size: float | None = None

    def __str__(self) -> str:
        return " ".join(part for part in (self.message, self.cause, self.remedy) if part)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
