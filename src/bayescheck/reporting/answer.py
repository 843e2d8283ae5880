"""What a model says about its parameters, and what it was told: the parts that a client reads."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pandas as pd

from bayescheck.checking.check import Check
from bayescheck.checking.fit import Draws
from bayescheck.core.arrays import Array
from bayescheck.core.digits import to_error
from bayescheck.core.errors import BayescheckError
from bayescheck.core.verdicts import BEST_FIRST
from bayescheck.model.density import Density
from bayescheck.reporting.blocks import Block, Section, table
from bayescheck.solver.exact import ExactPosterior

MOST_LABELS = 20
MOST_SENTENCES = 3
TAILS = (0.025, 0.975)
COLUMNS = ["mean", "sd", "low", "high"]
# In posterior sds: what is shown of an exact figure, and what a sentence needs.
EXACT_PRECISION = 0.01
SPOKEN_PRECISION = 0.1


@dataclass(frozen=True)
class Answer:
    """Summaries of the leading parameters. `precision` is their error in posterior sds."""

    figures: pd.DataFrame
    source: str
    precision: float
    confirmed: bool = True

    @classmethod
    def of_exact(cls, exact: ExactPosterior) -> Self:
        rows = {}
        for label in leading_labels(exact.density):
            # A Deterministic may have no marginal that can be confirmed.
            with suppress(BayescheckError):
                rows[label] = [*exact.moments([label]).iloc[0], *exact.quantiles([label], TAILS)[0]]
        figures = pd.DataFrame.from_dict(rows, orient="index", columns=COLUMNS, dtype=float)
        return cls(figures.rename_axis("parameter"), "exact", EXACT_PRECISION)

    @classmethod
    def of_check(cls, check: Check) -> Self:
        """The exact posterior if there is one, or else the draws with the best verdict."""
        if check.exact is not None:
            return cls.of_exact(check.exact)
        name = min(check.fits, key=lambda each: BEST_FIRST.index(check.verdicts[each]))
        draws = scalar_draws(check.density, check.fits[name], leading_labels(check.density))
        rows = {k: [v.mean(), v.std(), *np.quantile(v, TAILS)] for k, v in draws.items()}
        figures = pd.DataFrame.from_dict(rows, orient="index", columns=COLUMNS)
        confirmed = check.verdicts[name] == "pass"
        return cls(
            figures.rename_axis("parameter"),
            f"from the draws of {name}" + ("" if confirmed else ", which did not pass the check"),
            np.fmax(check.samplers.loc[name, "ess"], 1) ** -0.5,
            confirmed,
        )

    def sentences(self) -> list[str]:
        doubt = "" if self.confirmed else " (unconfirmed)"
        return [
            f"{label} lies between {row['low']} and {row['high']} with 95% probability"
            + (f"; its mean is {row['mean']}" if row["mean"] != "none" else "")
            + f"{doubt}."
            for label, row in self.written(SPOKEN_PRECISION).head(MOST_SENTENCES).iterrows()
        ]

    def table(self) -> Block:
        names = {"low": "2.5%", "high": "97.5%"}
        return table(self.written().rename(columns=names), f"Posterior ({self.source})")

    def written(self, precision: float = 0.0) -> pd.DataFrame:
        """The figures as text. A moment that does not exist is "none"."""

        def write(row: pd.Series) -> pd.Series:
            spread = row["sd"] if math.isfinite(row["sd"]) else (row["high"] - row["low"]) / 4
            error = spread * max(precision, self.precision)
            text = row.map(lambda x: to_error(x, error) if math.isfinite(x) else "none")
            if all(row[end].is_integer() for end in ("low", "high")):
                text[["low", "high"]] = [f"{row[end]:.0f}" for end in ("low", "high")]
            return text

        return self.figures.apply(write, axis=1)


def leading_labels(density: Density) -> list[str]:
    """Scalars and short vectors first: in a large model they are the global parameters."""
    names = sorted(density.labels.names, key=lambda name: density.node(name).size)
    labels = chain.from_iterable(map(density.labels.of, names))
    return list(islice(labels, MOST_LABELS))


def scalar_draws(density: Density, fit: Any, labels: Sequence[str]) -> dict[str, Array]:
    """Each label's draws as (chain, draw)."""
    values = Draws.read(density, fit, labels).values
    return {label: values[label] for label in labels if label in values}


def model_section(density: Density) -> Section:
    factors = pd.DataFrame(density.describe(), columns=["variable", "role", "distribution"])
    count = f"{density.size:,} parameter{'s' * (density.size != 1)}"
    blocks = [table(factors.set_index("variable"), f"The model has {count}")]
    arrays = density.data | density.observed
    rows = {
        name: _data_row(arrays[name], observed=name in density.observed)
        for name in [*density.observed, *density.data]
        if arrays[name].dtype.kind in "biuf" and arrays[name].size
    }
    if rows:
        blocks.append(table(pd.DataFrame.from_dict(rows, orient="index"), "Data"))
    return Section("Model, priors and data", blocks)


def _data_row(array: Array, observed: bool) -> dict[str, str]:
    values = array.astype(float).ravel()
    return {
        "role": "observed" if observed else "given",
        "count": f"{values.size:,}",
        "mean": f"{values.mean():z.6g}",
        "lowest": f"{values.min():z.6g}",
        "highest": f"{values.max():z.6g}",
        "values": ", ".join(f"{each:z.6g}" for each in values[:6]) + ", …" * (values.size > 6),
    }
