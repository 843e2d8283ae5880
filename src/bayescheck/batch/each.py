"""One model over many data sets."""

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import BayescheckWarning, Finding
from bayescheck.core.journal import Journal, Row, digest
from bayescheck.core.result import Outline, Result, jsonable, plots
from bayescheck.core.seeds import RandomSeed
from bayescheck.inference.analysis import Analysis, Options, require_probability
from bayescheck.inference.rows import problem_findings, readable, tabulate
from bayescheck.model.density import Density
from bayescheck.model.facts import fingerprint
from bayescheck.solver.one_parameter import suits

type DataSet = Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Batch(Result):
    """The answers for many data sets."""

    _table: pd.DataFrame
    findings: tuple[Finding, ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each data set: `log_z`, `error`, `method`, `reliable`, the posterior summaries
        (`theta_mean`, `theta_sd`, `theta_low`, `theta_high`), their Monte Carlo errors if any are
        sampled (`theta_mean_error`, ...), and `problem` where there was one."""
        return self._table.copy()

    def outline(self) -> Outline:
        table = self._table
        troubled, exact = table["problem"].notna().sum(), (table["method"] == "exact").sum()
        headline = f"{len(table):,} data sets, {exact:,} with an exact answer"
        return Outline(
            f"{headline}; {troubled:,} with a problem." if troubled else f"{headline}.",
            tables={"Data sets": readable(table.sort_values("reliable", kind="stable"))},
            findings=self.findings,
        )

    def to_dict(self) -> dict[str, Any]:
        return jsonable({"table": self._table, "findings": self.findings})

    def plot(self, var_names: str | Sequence[str] | None = None, ax: Any = None) -> Any:
        """Each parameter's posterior in every data set, in order of the means."""
        return plots("batch").batch(self._table, var_names, ax)


def each(
    model: pm.Model | Mapping[Any, DataSet] | None = None,
    datasets: Mapping[Any, DataSet] | Sequence[DataSet] | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    ci_prob: float | None = 0.89,
    method: str = "auto",
    tol: float | None = None,
    improper: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Batch:
    """The evidence and posterior summaries of `model` for each of `datasets`.

    A data set maps names of `pm.Data` to values of any length, and may map the name of a
    dimension to its coordinates. What it leaves out keeps the model's value. A data set that
    fails gets a `problem` in its row. With `out`, finished rows are saved as they come, and a
    second call computes only those that are missing or whose data changed.
    """
    if datasets is None and isinstance(model, Mapping | Sequence):
        model, datasets = None, model
    density = Density.of(model)
    named = _by_key(datasets, density)
    require_probability(ci_prob)
    work = _Work(density, Options(method, tol, improper, potentials), var_names, ci_prob)
    work.require_valid()
    journal = Journal(out, "each", work.identity, random_seed)
    keys = [digest([str(key), data]) for key, data in named.items()]
    rows = journal.complete(
        work,
        dict(zip(keys, named.values(), strict=True)),
        executor=executor,
        description="Data sets",
        progressbar=progressbar,
    )
    index = pd.Index(list(named), name="data_set", tupleize_cols=False)
    table = tabulate([rows[key] for key in keys], index)
    findings = problem_findings(table["problem"], "Data set")
    if findings:
        count = table["problem"].notna().sum()
        message = f"{count} of {len(table)} data sets have a `problem`. {findings[0]}"
        warnings.warn(message, BayescheckWarning, stacklevel=2)
    return Batch(table, findings)


@dataclass(frozen=True)
class _Work:
    density: Density
    options: Options
    var_names: str | Sequence[str] | None
    ci_prob: float | None

    @cached_property
    def one_parameter(self) -> bool:
        return suits(self.density)

    def require_valid(self) -> None:
        if self.var_names is not None:
            names = [self.var_names] if isinstance(self.var_names, str) else self.var_names
            # A data set's coordinates may hold elements that the model's own do not.
            self.density.labels.select([name.partition("[")[0] for name in names])

    def identity(self) -> dict[str, Any]:
        options = [vars(self.options), self.var_names, self.ci_prob]
        return {"model": fingerprint(self.density), "options": options}

    def __call__(self, job: tuple[DataSet, int]) -> Row:
        given, seed = job
        data = {
            name: value for name, value in given.items() if name not in self.density.model.coords
        }
        coords = {name: value.tolist() for name, value in given.items() if name not in data}
        density = self.density.with_data(data, coords)
        for dim, given_labels in coords.items():
            length = density.lower(density.model.dim_lengths[dim]).value
            if len(given_labels) != length:
                raise BayescheckError(
                    f"{dim!r} has {len(given_labels)} coordinates for data of length {length:.0f}. "
                    "Give one for each."
                )
        labels = density.labels.select(self.var_names)
        return Analysis(density, self.options, seed).row(labels, self.ci_prob, self.one_parameter)


def _by_key(datasets: Any, density: Density) -> dict[Hashable, DataSet]:
    named = dict(enumerate(datasets)) if isinstance(datasets, list | tuple) else datasets
    if not isinstance(named, Mapping) or not named:
        raise BayescheckError(
            "`each` was given no data sets. Pass {key: {name of a pm.Data: value}}."
        )
    known = {*density.graphs.data, *density.model.coords}
    for key, data in named.items():
        if not isinstance(data, Mapping | pd.DataFrame):
            raise BayescheckError(
                f"Data set {key!r} is a {type(data).__name__}. Give each data set as "
                "{name of a pm.Data: value}."
            )
    # A name that is wrong everywhere is a slip in the call; elsewhere it is that row's problem.
    if all(set(data) - known for data in named.values()):
        unknown = sorted(map(str, set(next(iter(named.values()))) - known))
        raise BayescheckError(
            f"The data sets give {unknown}, but the model's pm.Data are {list(density.data)}. "
            "Wrap whatever changes in pm.Data, observations included, and use those names."
        )
    return {key: {name: _array(data[name]) for name in data} for key, data in named.items()}


def _array(value: Any) -> Any:
    try:
        return np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else np.array(value)
    except ValueError:
        return np.array(value, dtype=object)
