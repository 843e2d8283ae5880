"""Missing values of distributions that PyMC imputes as plain real numbers.

That loses an atom at the end of the support, as of a censored or a hurdle variable, and gives the
missing shares of a Dirichlet no chance of adding up. A transform restores each, so that a missing
value integrates out as if it had never been there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import PartialObservedRV
from pytensor.tensor.random.basic import DirichletRV

from bayescheck.model import families, private


@dataclass(frozen=True)
class Clipped:
    """Each atom is spread over the half-line beyond it, as an exponential of mass one."""

    lower: Any
    upper: Any

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.minimum(pt.maximum(value, self.lower), self.upper)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return -pt.abs(value - self.backward(value))


@dataclass(frozen=True)
class Remainder:
    """A row's missing shares divide what its others leave, by a softmax.

    `rows` is (missing, rows), true for each share's own. A row's softmax has one coordinate too
    many, its log total, which gets a standard Normal density.
    """

    rows: Any
    left: Any

    def _log_totals(self, value: Any) -> Any:
        return pt.logsumexp(pt.switch(self.rows, value[:, None], -np.inf), axis=0)

    def _log_shares(self, value: Any) -> Any:
        row = self.rows.argmax(axis=1)
        return value - self._log_totals(value)[row] + np.log(self.left)[row]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.exp(self._log_shares(value))

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        normal = -(self._log_totals(value) ** 2 + np.log(2 * np.pi)) / 2
        return self._log_shares(value).sum() + (normal - np.log(self.left)).sum()


def is_partly_observed(rv: Any) -> bool:
    """Whether `rv` is the missing part of a distribution that PyMC could not split in two."""
    return isinstance(rv.owner.op, PartialObservedRV)


def restoring(rv: Any, observed: Any) -> tuple[Any, Any] | None:
    """The transform that such an `rv` needs, if any, and the distribution within it."""
    whole, mask = rv.owner.inputs
    op = whole.owner.op
    if isinstance(op, DirichletRV):
        missing = mask.data.reshape(-1, mask.data.shape[-1])
        given = np.zeros(missing.shape)
        given[~missing] = observed.data
        rows = np.flatnonzero(missing.any(axis=1))
        own = np.equal.outer(np.nonzero(missing)[0], rows)
        return Remainder(own, 1 - given[rows].sum(axis=1)), None
    if families.is_discrete(whole):
        return None
    if isinstance(op, private.HurdleRV):
        return Clipped(0.0, np.inf), whole.owner.inputs[-1]
    if isinstance(op, CensoredRV):
        base, *bounds = whole.owner.inputs
        return Clipped(*(pt.broadcast_to(each, mask.shape)[mask] for each in bounds)), base
    return None
