"""How the evidence and the posterior change over a grid of settings."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayescheck.comparison.bayes_factor import weigh_hypotheses
from bayescheck.comparison.hypotheses import Statement
from bayescheck.comparison.hypothesis_evidence import Family
from bayescheck.comparison.same_data import require_comparable
from bayescheck.comparison.wording import setting_text, value_text
from bayescheck.core.digits import from_log
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import BayescheckWarning, Finding
from bayescheck.core.journal import Journal, Row, digest
from bayescheck.core.result import Outline, Result, jsonable, plots
from bayescheck.core.seeds import RandomSeed, child_seed
from bayescheck.core.signatures import signature_of
from bayescheck.inference.analysis import Analysis, Options, require_probability
from bayescheck.inference.rows import STATISTICS, problem_findings, readable, tabulate
from bayescheck.model.density import Density
from bayescheck.solver.one_parameter import suits

MOST_SETTINGS = 100_000
MOST_FLIPS_SHOWN = 5
RESULT_COLUMNS = ("log_z", "error", "method", "reliable", "problem", "log_bf", "log_bf_error")

type Builder = Callable[..., pm.Model]


@dataclass(frozen=True)
class Flip:
    """The Bayes factor crosses 1 as `setting` goes from `before` to `after`, the rest `held`.

    `near` interpolates the crossing, where the setting is a number.
    """

    setting: str
    before: Any
    after: Any
    near: float | None
    held: Mapping[str, Any]

    def __str__(self) -> str:
        near = "" if self.near is None else f", near {self.near:.3g}"
        held = f" (with {setting_text(self.held)})" if self.held else ""
        ends = f"{value_text(self.before)} and {value_text(self.after)}"
        return f"The conclusion flips between {self.setting} = {ends}{near}{held}."


@dataclass(frozen=True, repr=False)
class Sensitivity(Result):
    """The answers over a grid. `along` is the setting that the plot and the flips follow."""

    _table: pd.DataFrame
    settings: tuple[str, ...]
    along: str
    sides: tuple[str, str] | None
    """What a negative and a positive `log_bf` favour."""
    flips: tuple[Flip, ...]
    findings: tuple[Finding, ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each setting: its values, then the columns of `Batch.table`, with `log_bf`
        and `log_bf_error` if a hypothesis or a rival model was given."""
        return self._table.copy()

    @property
    def reliable(self) -> bool:
        return bool(self._table["reliable"].all())

    def curves(self) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        """The rows along `along`, for each combination of the other settings."""
        return _curves(self.table, self.settings, self.along)

    def plot(self, var_names: str | Sequence[str] | None = None, ax: Any = None) -> Any:
        """The Bayes factor, or else the evidence, and the posteriors, against the setting."""
        return plots("comparison").sensitivity(self, var_names, ax)

    def outline(self) -> Outline:
        names = list(self.settings)
        table = self._table.assign(**{name: self._table[name].map(value_text) for name in names})
        lines = [str(each) for each in self.flips[1:MOST_FLIPS_SHOWN]]
        if self.sides:
            lines.append(
                f"A positive log Bayes factor favours {self.sides[1]} over {self.sides[0]}."
            )
        tables = {"Settings": readable(table.set_index(names))}
        return Outline(self._headline(), lines, tables, self.findings)

    def to_dict(self) -> dict[str, Any]:
        return jsonable(
            {
                "summary": self._headline(),
                "settings": self.settings,
                "reliable": self.reliable,
                "table": self._table.to_dict("records"),
                "flips": [vars(each) for each in self.flips],
                "findings": self.findings,
            }
        )

    def _headline(self) -> str:
        good = self._table[self._table["reliable"]]
        grid = f"{len(self._table)} settings of {' and '.join(self.settings)}"
        if good.empty:
            return f"UNRELIABLE: none of the {grid} has a reliable evidence."
        scope = f"Over {grid}" if self.reliable else f"Over the {len(good)} reliable of {grid}"
        if not self.sides:
            low, high = good["log_z"].min(), good["log_z"].max()
            return f"{scope}, the log evidence runs from {low:.2f} to {high:.2f}."
        if self.flips:
            return str(self.flips[0])
        low, high = good["log_bf"].min(), good["log_bf"].max()
        signs = set(_signs(good))
        if signs in ({1}, {-1}):
            least, most = (from_log(each, 3) for each in sorted((abs(low), abs(high))))
            side = self.sides[int(low > 0)]
            return f"{scope}, the data always favour {side}, by factors from {least} to {most}."
        return f"{scope}, the Bayes factor runs from {from_log(low, 3)} to {from_log(high, 3)}."


def sensitivity(
    build: Builder,
    grid: Mapping[str, Iterable[Any]],
    *,
    null: Statement | None = None,
    alternative: Statement | None = None,
    against: pm.Model | Builder | None = None,
    var_names: str | Sequence[str] | None = None,
    ci_prob: float | None = 0.89,
    method: str = "auto",
    tol: float | None = None,
    improper: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Sensitivity:
    """The evidence and posterior summaries of `build(**setting)` for every combination in `grid`.

    With `null` (and `alternative`), each row also holds that Bayes factor, as `bayes_factor` gives
    it. With `against`, it holds the Bayes factor against that rival: a model, or a function that
    builds one from whichever of the settings it takes.
    """
    axes = _axes(build, grid)
    if (null is None and alternative is not None) or (null is not None and against is not None):
        raise BayescheckError(
            "Give `null`, with or without `alternative`, or else `against`, but not both kinds."
        )
    require_probability(ci_prob)
    options = Options(method, tol, improper, potentials)
    settings = [dict(zip(axes, each, strict=True)) for each in product(*axes.values())]
    jobs = {str(number): setting for number, setting in enumerate(settings)}
    journal = Journal(None, "sensitivity", dict, random_seed)
    rival: Any = against
    if (against is not None and not callable(against)) or isinstance(against, pm.Model):
        density = Density.of(against)
        rival = Analysis(density, options.within(density), journal.seed)
    work = _Work(build, options, var_names, ci_prob, null, alternative, rival)
    done = journal.complete(
        work, jobs, executor=executor, description="Settings", progressbar=progressbar
    )
    if all("data" not in row for row in done.values()):
        # Nothing worked, so the fault is in the call: let it be raised as what it is.
        work((settings[0], journal.seed_for("0")))
    result = _assemble(settings, list(done.values()))
    if not result.reliable:
        warnings.warn(str(result.findings[0]), BayescheckWarning, stacklevel=2)
    return result


@dataclass(frozen=True)
class _Work:
    build: Builder
    options: Options
    var_names: str | Sequence[str] | None
    ci_prob: float | None
    null: Statement | None
    alternative: Statement | None
    rival: Analysis | Builder | None

    def __call__(self, job: tuple[Mapping[str, Any], int]) -> Row:
        setting, seed = job
        density = _built(self.build, setting)
        whole = Family(density, self.options.within(density), seed)
        row = whole.row(density.labels.select(self.var_names), self.ci_prob, suits(density))
        row["data"] = digest(list(density.observed.values()))
        if self.null is not None:
            found = weigh_hypotheses(whole, self.null, self.alternative)
            return _with_factor(
                row, found.log_bf10, found.error, found, (found.null, found.alternative)
            )
        if self.rival is not None:
            rival = self._rival(setting, whole)
            pair = {"the model": density, "against": rival.density}
            require_comparable(pair, self.options)
            log_bf = whole.evidence.log_z - rival.evidence.log_z
            error = math.hypot(whole.evidence.error, rival.evidence.error)
            return _with_factor(row, log_bf, error, rival.evidence, ("the rival", "the model"))
        return row

    def _rival(self, setting: Mapping[str, Any], whole: Analysis) -> Analysis:
        if not callable(self.rival):
            assert self.rival is not None
            return self.rival
        takes = signature_of(self.rival).parameters
        if all(each.kind is not each.VAR_KEYWORD for each in takes.values()):
            setting = {name: value for name, value in setting.items() if name in takes}
        density = _built(self.rival, setting)
        return Analysis(density, self.options.within(density), child_seed(whole.rng("rival")))


def _built(build: Builder, setting: Mapping[str, Any]) -> Density:
    model = build(**setting)
    if model is None:
        raise BayescheckError("The function that builds the model returned None. Return the model.")
    return Density.of(model)


def _with_factor(row: Row, log_bf: float, error: float, source: Any, sides: tuple[str, str]) -> Row:
    problems = [
        row["problem"],
        *(str(each) for each in source.findings if each.severity == "problem"),
    ]
    return row | {
        "log_bf": float(log_bf),
        "log_bf_error": float(error),
        "sides": sides,
        "reliable": row.get("reliable", False) and source.reliable,
        "problem": " ".join(dict.fromkeys(filter(None, problems))) or None,
    }


def _axes(build: Builder, grid: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    if isinstance(build, pm.Model) or not callable(build):
        raise BayescheckError(
            "`sensitivity` needs a function that builds the model from a setting, such as "
            "`def build(sd): ...`. To change only a model's pm.Data, use `each`."
        )
    axes = {
        name: list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
        for name, values in (grid.items() if isinstance(grid, Mapping) else ())
    }
    count = math.prod(map(len, axes.values()))
    if not axes or not 0 < count <= MOST_SETTINGS:
        raise BayescheckError(
            f"The grid must give each setting a list of values, as in {{'sd': [1, 10, 100]}}, with "
            f"at most {MOST_SETTINGS:,} combinations."
        )
    try:
        signature_of(build).bind(**axes)
    except TypeError as error:
        raise BayescheckError(
            f"The grid does not fit the function that builds the model: {error}. "
            "Name the grid's settings after its arguments."
        ) from None
    if taken := sorted(set(axes) & set(RESULT_COLUMNS)):
        raise BayescheckError(f"The table has its own column {taken[0]!r}. Rename that setting.")
    return axes


def _assemble(settings: list[dict[str, Any]], rows: list[Row]) -> Sensitivity:
    names = tuple(settings[0])
    table = tabulate(rows)
    several_data = "data" in table and table.pop("data").nunique() > 1
    sides = tuple(table.pop("sides").dropna().iloc[0]) if "sides" in table else None
    # A setting such as theta_sd may share its name with a summary.
    table = table.rename(columns=lambda each: _apart(each, names))
    table = pd.concat([pd.DataFrame(settings), table], axis=1)
    findings = list(
        problem_findings(table["problem"].set_axis(map(setting_text, settings)), "With")
    )
    if several_data:
        message = (
            "The settings change the data, so their evidences cannot be compared with each other."
        )
        findings.append(Finding("note", message))
    numeric = [name for name in names if is_numeric(table[name])]
    along = max(numeric or names, key=lambda name: table[name].map(value_text).nunique())
    flips = tuple(_flips(table, names, along)) if sides else ()
    return Sensitivity(table, names, along, sides, flips, tuple(findings))


def _apart(column: str, names: Sequence[str]) -> str:
    stem, _, _ = column.removesuffix("_error").rpartition("_")
    clashes = any(f"{stem}_{each}" in names for each in STATISTICS)
    return f"{stem}_posterior{column.removeprefix(stem)}" if clashes else column


def is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def is_geometric(values: pd.Series) -> bool:
    """Whether a setting's values are spaced more evenly in logs."""
    steps = np.unique(values)
    if len(steps) < 3 or steps[0] <= 0:
        return False
    plain, logs = np.diff(steps), np.diff(np.log(steps))
    return bool(logs.std() / logs.mean() < plain.std() / plain.mean())


def _curves(
    table: pd.DataFrame, names: Sequence[str], along: str
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    others = [name for name in names if name != along]
    held = [setting_text({name: table.at[row, name] for name in others}) for row in table.index]
    for _, curve in table.groupby(pd.Series(held), sort=False):
        ordered = curve.sort_values(along) if is_numeric(curve[along]) else curve
        yield {name: curve[name].iloc[0] for name in others}, ordered


def _signs(table: pd.DataFrame) -> pd.Series:
    """The side that each row favours, or 0 where its error leaves that open."""
    clear = table["reliable"] & (table["log_bf"].abs() > 2 * table["log_bf_error"] + 1e-9)
    return np.sign(table["log_bf"]).where(clear, 0)


def _flips(table: pd.DataFrame, names: Sequence[str], along: str) -> Iterator[Flip]:
    numeric = is_numeric(table[along])
    forth, back = (np.log, np.exp) if numeric and is_geometric(table[along]) else (float, float)
    for held, curve in _curves(table, names, along):
        decided = curve[_signs(curve) != 0]
        for (x0, y0), (x1, y1) in pairwise(zip(decided[along], decided["log_bf"], strict=True)):
            if y0 * y1 < 0:
                near = None
                if numeric and math.isfinite(y0 - y1):
                    near = float(back(forth(x0) + (forth(x1) - forth(x0)) * y0 / (y0 - y1)))
                yield Flip(along, x0, x1, near, held)
