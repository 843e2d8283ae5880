"""SciPy's several kinds of distribution, split into scalars that all behave as frozen ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from bayescheck.core.arrays import Array
from bayescheck.core.errors import BayescheckError

_NORMAL = type(stats.multivariate_normal([0.0]))
_STUDENT = type(stats.multivariate_t([0.0]))
_DIRICHLET = type(stats.dirichlet([1.0, 1.0]))


def scalar_marginals(name: str, given: Any) -> Array:
    """An object array, in the variable's shape, of the marginal of each element."""
    elements = np.array(_split(name, given), dtype=object)
    with np.errstate(all="ignore"):
        if not all(np.isfinite(each.ppf(0.5)) for each in elements.flat):
            raise BayescheckError(
                f"The reference for {name!r} has no median, so its parameters are not valid. "
                "Look for a scale or shape that is negative or NaN."
            )
    elements.flags.writeable = False
    return elements


def is_discrete(marginal: Any) -> bool:
    """Whether a marginal, SciPy's or ours, lives on the integers."""
    family = getattr(marginal, "dist", marginal)
    return bool(getattr(marginal, "discrete", isinstance(family, stats.rv_discrete)))


def _split(name: str, given: Any) -> Any:
    if isinstance(given, list | tuple) or np.ndim(given):
        return [_split(name, each) for each in given]
    if isinstance(given, np.ndarray):
        return _split(name, given.item())
    if isinstance(given, _NORMAL):
        return _split(name, stats.norm(given.mean, np.sqrt(np.diag(given.cov))))
    if isinstance(given, _STUDENT):
        return _split(name, stats.t(given.df, given.loc, np.sqrt(np.diag(given.shape))))
    if isinstance(given, _DIRICHLET):
        return _split(name, stats.beta(given.alpha, given.alpha.sum() - given.alpha))
    if isinstance(getattr(given, "dist", None), stats.rv_continuous | stats.rv_discrete):
        return _split_frozen(given)
    if hasattr(given, "icdf") and not isinstance(given, type):
        shape = np.shape(given.median())
        return np.reshape([RandomVariable(given, place) for place in np.ndindex(shape)], shape)
    if all(hasattr(given, each) for each in ("cdf", "ppf", "mean", "std")) and not getattr(
        given, "numargs", 0
    ):
        return given
    raise BayescheckError(
        f"The reference for {name!r} is a {type(given).__name__}, not a distribution with its "
        "parameters set. Give one such as scipy.stats.beta(8, 4), or use Reference.from_grid."
    )


def _split_frozen(frozen: Any) -> Array:
    def element(*values: float) -> Any:
        count = len(frozen.args)
        return frozen.dist(*values[:count], **dict(zip(frozen.kwds, values[count:], strict=True)))

    parameters = [*frozen.args, *frozen.kwds.values()]
    if not any(np.ndim(each) for each in parameters):
        return frozen
    return np.vectorize(element, otypes=[object])(*parameters)


@dataclass(frozen=True)
class RandomVariable:
    """One element of SciPy's newer kind of distribution, such as `Normal` or `Mixture`."""

    whole: Any
    place: tuple[int, ...]

    @property
    def discrete(self) -> bool:
        return hasattr(self.whole, "pmf") and bool(np.all(self.whole.pmf(self.whole.median()) > 0))

    def mean(self) -> float:
        return float(self.whole.mean()[self.place])

    def std(self) -> float:
        return float(self.whole.standard_deviation()[self.place])

    def pdf(self, x: Any) -> Array:
        return self._element(self.whole.pdf, x)

    def pmf(self, x: Any) -> Array:
        return self._element(self.whole.pmf, x)

    def cdf(self, x: Any) -> Array:
        return self._element(self.whole.cdf, x)

    def ppf(self, q: Any) -> Array:
        return self._element(self.whole.icdf, q)

    def _element(self, method: Any, x: Any) -> Array:
        spread = np.reshape(x, np.shape(x) + (1,) * len(self.place))
        return method(spread)[..., *self.place]
