"""From cells of text to columns of numbers, whichever mark is used for decimals."""

import re
from collections.abc import Collection
from decimal import Decimal

import pandas as pd

from bayescheck.core.errors import BayescheckError

_MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>")
_OTHER = {".": ",", ",": "."}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'"
_MINUS = "\N{MINUS SIGN}"


def _pattern(decimal: str) -> str:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{_OTHER[decimal]}{_SPACES}][0-9]{{3}})+|[0-9]+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"[-+{_MINUS}]?(?:{digits}(?:[eE][-+]?[0-9]+)?|[iI]nf)"


NUMBER = re.compile(f"(?:{_pattern('.')}|{_pattern(',')})")


def typed_columns(
    cells: pd.DataFrame,
    numeric: pd.DataFrame,
    names: Collection[str],
    *,
    decimal: str | None,
    usual: str,
) -> pd.DataFrame:
    """Numbers, truth values or text, column by column. The index of `cells` is the line number.

    A column that cannot be read with certainty is refused if it is among `names`, and otherwise
    stays text. `usual` is the decimal mark that goes with the file's delimiter. `numeric` marks
    the cells that a spreadsheet holds as numbers, to which no decimal mark applies.
    """
    written = cells
    if numeric.any(axis=None):
        written = cells.mask(numeric, cells[numeric].map(_without_mark, na_action="ignore"))
    present = {name: column[~column.str.lower().isin(_MISSING)] for name, column in written.items()}
    fitting = {
        name: {mark for mark in decimal or ".," if values.str.fullmatch(_pattern(mark)).all()}
        for name, values in present.items()
    }
    shown = {mark for marks in fitting.values() if len(marks) == 1 for mark in marks}
    table = {}
    for name, values in present.items():
        marks = fitting[name] if len(fitting[name]) < 2 else _settle(values, shown, usual)
        if len(marks) == 1:
            table[name] = _numbers(values, *marks).reindex(cells.index)
        elif values.str.lower().isin(("true", "false")).all():
            truth = values.str.lower() == "true"
            whole = len(values) == len(cells)
            table[name] = truth if whole else truth.astype(float).reindex(cells.index)
        else:
            if name in names:
                _refuse_doubtful(name, values, ambiguous=len(marks) > 1, decimal=decimal)
            table[name] = cells[name].mask(cells[name] == "")
    return pd.DataFrame(table, cells.index)


def _without_mark(number: str) -> str:
    """1.234 as 1234e-3, which reads the same under either decimal mark."""
    sign, digits, exponent = Decimal(number).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def _settle(values: pd.Series, shown: set[str], usual: str) -> set[str]:
    """The decimal marks still possible for values such as 1.234, given the rest of the file."""
    used = {mark for mark in ".," if values.str.contains(mark, regex=False).any()}
    if not used:
        return {usual}
    return (shown | (used & {usual})) or {".", ","}


def _numbers(values: pd.Series, decimal: str) -> pd.Series:
    plain = values.str.replace(f"[{_OTHER[decimal]}{_SPACES}]", "", regex=True)
    plain = plain.str.replace(decimal, ".").str.replace(_MINUS, "-").str.removeprefix("+")
    return plain.astype(int if plain.str.fullmatch("-?[0-9]{1,18}").all() else float)


def _refuse_doubtful(name: str, values: pd.Series, *, ambiguous: bool, decimal: str | None) -> None:
    """Left as text, a column of numbers would be taken by a formula for a set of categories."""
    if ambiguous:
        line = values.str.contains("[.,]").idxmax()
        raise BayescheckError(
            f"{values[line]!r} in line {line}, column {name!r}, could hold a decimal mark or a "
            "thousands separator. Say which mark is decimal, with --decimal . or --decimal ,"
        )
    units = values.str.extract(rf"^{NUMBER.pattern}\s*([^\d\s.,:/-][^\d]*[23]?)$", expand=False)
    one_unit = units.notna().all() and units.nunique() == 1
    if one_unit or values.str.strip("%$€£¥ ").str.fullmatch(NUMBER.pattern).mean() >= 0.5:
        fits = [values.str.fullmatch(_pattern(mark)) for mark in decimal or ".,"]
        line = max(fits, key=lambda each: each.sum()).idxmin()
        raise BayescheckError(
            f"the column {name!r} holds numbers, but line {line} has {values[line]!r}. Write a "
            "plain number, with no unit, or leave the cell empty. If the column holds labels, "
            "start each with a letter."
        )
