"""Data files as people bring them: the clean file's table, or a message that names the cause."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import charset_normalizer
import pandas as pd

from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import Finding
from bayescheck.studies.cells import NUMBER, typed_columns

MOST_BYTES = 100 * 2**20
MOST_CELLS = 20_000_000
_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LINES_INSPECTED = 200
_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class DataFile:
    """A table, and what a reader of the report should know about how it was read."""

    path: Path
    table: pd.DataFrame
    findings: tuple[Finding, ...] = ()

    def __str__(self) -> str:
        columns = [
            name if pd.api.types.is_numeric_dtype(values) else f"{name} (text)"
            for name, values in islice(self.table.items(), 30)
        ]
        return f"{self.path.name} has {len(self.table)} rows and the columns {', '.join(columns)}."


def read(
    path: str | Path,
    *,
    names: Collection[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
) -> DataFile:
    """The table in a CSV, TSV, Excel or Parquet file.

    `names` are the words that a model might use for its columns. A header that differs from one
    of them only in case or spacing takes that spelling.
    """
    path = Path(path)
    findings: list[Finding] = []
    try:
        if path.stat().st_size > MOST_BYTES:
            raise BayescheckError(
                f"it is larger than the limit of {MOST_BYTES // 2**20} MB. "
                "Keep only the columns that the model needs, or call bayescheck from Python."
            )
        if path.suffix.lower() in (".parquet", ".pq"):
            table = _parquet(path, names)
        else:
            table, findings = _from_cells(path, names, decimal, sheet)
        if table.empty:
            raise BayescheckError("it has a header but no rows. Add the data below the header.")
    except OSError as error:
        raise BayescheckError(f"Cannot read {path}: {error.strerror or error}.") from error
    except BayescheckError as error:
        raise BayescheckError(f"Cannot use {path}: {error}") from error
    return DataFile(path, table, (*findings, *_gaps(table, names), *_near_twins(table, names)))


def _parquet(path: Path, names: Collection[str]) -> pd.DataFrame:
    from pyarrow import ArrowException, parquet

    try:
        size = parquet.read_metadata(path)
        _limit(size.num_rows * size.num_columns)
        table = pd.read_parquet(path)
    except ArrowException as error:
        raise BayescheckError(f"it is not a Parquet file ({error}). Export it again.") from error
    table = table.reset_index(drop=not any(table.index.names))
    table.columns = _spelled(list(map(str, table.columns)), names)
    return table.dropna(how="all").reset_index(drop=True)


def _from_cells(
    path: Path, names: Collection[str], decimal: str | None, sheet: str | None
) -> tuple[pd.DataFrame, list[Finding]]:
    delimiter, notes = "", []
    if path.suffix.lower() in _SHEETS:
        cells, numeric = _sheet_cells(path, sheet)
    else:
        text, encoding = _decoded(path)
        cells, delimiter = _text_cells(text)
        numeric = pd.DataFrame(False, cells.index, cells.columns)
        if encoding == "cp1252":
            notes.append(f"{path.name} is not Unicode, and was read as Windows-1252.")
    cells = cells.apply(lambda column: column.str.replace("\0", "").str.strip())
    filled = cells.fillna("") != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.empty:
        raise BayescheckError("it is empty. Add a header and a row for each observation.")

    header = _header_line(cells.head(_LINES_INSPECTED).fillna(""), names)
    body = cells.loc[header + 1 :]
    _refuse_ragged(cells.loc[header:])
    # A title may reach into columns that the table does not.
    used = (cells.loc[header:].fillna("") != "").any()
    body = body.loc[:, used].fillna("")
    numeric = numeric.loc[body.index, body.columns]
    body.columns = numeric.columns = _spelled(cells.loc[header, used].fillna("").tolist(), names)
    _refuse_footer(body)
    usual = "," if delimiter == ";" else "."
    table = typed_columns(body, numeric, names, decimal=decimal, usual=usual)
    if header != cells.index[0]:
        notes.append(f"The header of {path.name} is line {header}; what is above it was skipped.")
    if body.shape[1] == 1 and (blank := cells.index[-1] - header - len(body)):
        notes.append(f"{path.name} has blank lines among its values; {blank} were skipped.")
    return table.reset_index(drop=True), [Finding("note", each) for each in notes]


def _sheet_cells(path: Path, sheet: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The text of each cell, indexed by row number, and whether the sheet holds it as a float."""
    from python_calamine import CalamineError

    try:
        # pandas calls the reader in a way that the reader has deprecated.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            sheets = pd.read_excel(
                path, None, header=None, dtype=object, keep_default_na=False, engine="calamine"
            )
    except CalamineError as error:
        raise BayescheckError(f"it is not a spreadsheet ({error}). Save it again.") from error
    filled = [name for name, cells in sheets.items() if not cells.empty] or list(sheets)[:1]
    if sheet not in sheets and (sheet is not None or len(filled) > 1):
        raise BayescheckError(
            f"its sheets are {', '.join(map(repr, filled))}. Choose one with --sheet."
        )
    cells = sheets[sheet or filled[0]]
    _limit(cells.size)
    cells = cells.fillna("").set_axis(cells.index + 1)
    return cells.map(str).astype(str), cells.map(lambda cell: isinstance(cell, float))


def _decoded(path: Path) -> tuple[str, str]:
    """The file's text and its encoding."""
    # Next to no sample, so that valid bytes decide and not how much a table looks like prose.
    match = charset_normalizer.from_bytes(
        path.read_bytes(),
        steps=1,
        chunk_size=1,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise BayescheckError("it is not UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'.")
    return io.StringIO(str(match), newline=None).read(), match.encoding


def _text_cells(text: str) -> tuple[pd.DataFrame, str]:
    """The text of each cell (missing past the end of a row), indexed by line, and the delimiter."""
    delimiter = max("\t;|,", key=lambda each: _fit(text, each))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        numbered = [(reader.line_num, row) for row in reader if row]
    except csv.Error as error:
        raise BayescheckError(
            f"line {reader.line_num} is not valid CSV ({error}). Check its quotation marks."
        ) from error
    rows = dict(numbered)
    _limit(len(rows) * max(map(len, rows.values()), default=0))
    columns = dict(enumerate(zip_longest(*rows.values())))
    return pd.DataFrame(columns, list(rows), dtype=str), delimiter


def _fit(text: str, delimiter: str) -> int:
    """How well `delimiter` splits the text: the numbers it yields, if it yields a table."""
    lines = islice(io.StringIO(text[: csv.field_size_limit()]), _LINES_INSPECTED)
    rows = [row for row in csv.reader(lines, delimiter=delimiter) if row]
    width = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))[0]
    numbers = [sum(map(_is_number, row)) for row in rows if len(row) == width]
    # One column of decimal commas would split into two columns with no header.
    return 1 + sum(numbers) if width > 1 and numbers[0] < width else 0


def _header_line(cells: pd.DataFrame, names: Collection[str]) -> int:
    """The first row that spans the table, or a later one that the model's names point to."""
    filled = cells != ""
    numeric = cells.map(_is_number)
    main = filled.loc[:, filled.mean() >= 0.5]
    # pandas and R leave the first header, that of the row labels, blank.
    rows = cells.index[(main.iloc[:, 1:] if main.shape[1] > 1 else main).all(axis=1)]
    first = rows[0] if len(rows) else cells.index[0]
    if numeric.loc[first].sum() == filled.loc[first].sum():
        raise BayescheckError(
            f"line {first} holds numbers where the header should be. "
            "Add a line above it that names each column."
        )
    with_numbers = rows[numeric.loc[rows].any(axis=1)]
    above = rows[rows < with_numbers[0]] if len(with_numbers) else rows[:1]
    keys = set(map(_key, names))
    return int(
        max([first, *above[-1:]], key=lambda line: sum(_key(c) in keys for c in cells.loc[line]))
    )


def _refuse_ragged(rows: pd.DataFrame) -> None:
    """`rows` starts with the header."""
    widths = rows.notna().sum(axis=1)
    beyond = (rows.iloc[:, widths.iloc[0] :].fillna("") != "").any(axis=1)
    named = (rows.iloc[0].fillna("") != "").to_numpy().nonzero()[0][-1] + 1
    for line in rows.index[beyond | (widths < named)][:1]:
        raise BayescheckError(
            f"line {line} has {widths[line]} values, but the header has {widths.iloc[0]}. "
            "Complete or remove the line, and put quotes round any value that holds the delimiter."
        )


def _refuse_footer(body: pd.DataFrame) -> None:
    """A total or a note below the data would be taken for one more observation."""
    for line, row in body.tail(3).iterrows():
        labels = row[row != ""]
        is_note = len(labels) == 1 < len(row) and " " in labels.iloc[0] and line == body.index[-1]
        for name, label in labels.items():
            if (is_note or _TOTAL.fullmatch(label)) and (body[name] == label).sum() == 1:
                raise BayescheckError(
                    f"line {line} ({label!r}) looks like a total or a note, not an observation. "
                    "Remove the line, or relabel it if it is data."
                )


def _spelled(headers: list[str], names: Collection[str]) -> list[str]:
    """The headers without stray spaces, in the model's spelling where that is beyond doubt."""
    headers = [" ".join(each.split()) or f"Unnamed: {at}" for at, each in enumerate(headers)]
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(_key(name), []).append(name)
    alike = Counter(map(_key, headers))
    for at, header in enumerate(headers):
        options = spellings.get(_key(header), [])
        if header not in options and len(options) == 1 and alike[_key(header)] == 1:
            headers[at] = options[0]
    for header, count in Counter(headers).items():
        if count > 1:
            raise BayescheckError(f"{count} columns are called {header!r}. Rename all but one.")
    return headers


def _gaps(table: pd.DataFrame, names: Collection[str]) -> list[Finding]:
    return [
        Finding(
            "warning",
            f"The column {name!r} has no value in {count} of {len(table)} rows.",
            "Check that the model treats them as you intend.",
        )
        for name, count in table.isna().sum().items()
        if count and name in names
    ]


def _near_twins(table: pd.DataFrame, names: Collection[str]) -> Iterator[Finding]:
    """Labels that a reader takes for one category, and a model for two."""
    for name, column in table.items():
        if name in names and isinstance(column.dtype, pd.StringDtype):
            labels = column.dropna().drop_duplicates()
            plain = labels.str.normalize("NFKC").str.casefold()
            plain = plain.str.replace(r"\s+|\.$", "", regex=True)
            for twin in plain[plain.duplicated()].head(1):
                spellings = " and ".join(map(repr, labels[plain == twin]))
                yield Finding(
                    "warning",
                    f"The column {name!r} has {spellings}, which count as different labels.",
                    "Spell them alike if they are the same.",
                )


def _limit(cells: int) -> None:
    if cells > MOST_CELLS:
        raise BayescheckError(
            f"it has {cells:,} cells, and the limit is {MOST_CELLS:,}. "
            "Keep only the columns that the model needs, or call bayescheck from Python."
        )


def _is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell.strip()) is not None


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()
