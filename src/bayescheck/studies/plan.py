"""From what was asked on the command line to the analyses that will be run."""

import ast
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bayescheck.core.errors import BayescheckError
from bayescheck.studies.data_files import DataFile, read
from bayescheck.studies.model_file import ModelFile, ModelFileError, load


@dataclass(frozen=True)
class Variant:
    """One model to analyse: a model file with its data and settings."""

    file: ModelFile
    name: str
    data: DataFile | None
    settings: Mapping[str, Any]

    @property
    def table(self) -> Any:
        return None if self.data is None else self.data.table

    def model(self, **changes: Any) -> Any:
        try:
            return self.file.model(self.table, **{**self.settings, **changes})
        except ModelFileError as error:
            hint = self.data or ("No data were given: add --data FILE." * ("None" in str(error)))
            raise ModelFileError(f"{error}\n{hint}".strip()) from error

    def seed(self, seed_of_run: int) -> int:
        """It does not depend on what else is run."""
        return zlib.crc32(f"{seed_of_run}/{self.file.name}/{self.name}".encode())

    def reference(self) -> Any:
        return self.file.reference(self.table, **self.settings)


@dataclass(frozen=True)
class Study:
    name: str
    file: ModelFile
    data: DataFile | None
    variants: Sequence[Variant]


def plan(
    models: Sequence[str],
    *,
    data: Path | None = None,
    assignments: Sequence[str] = (),
    variants: Sequence[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
) -> list[Study]:
    """`assignments` are "KEY=VALUE" or "VARIANT.KEY=VALUE"; `variants` narrows the choice."""
    files = list({file.path: file for file in map(load, models)}.values())
    changes = dict(map(_parsed, assignments))
    _require_known(files, changes, variants)
    studies = []
    for file in files:
        words = file.words | {each for each in changes.values() if isinstance(each, str)}
        table = read(data, names=words, decimal=decimal, sheet=sheet) if data else None
        if chosen := _variants(file, table, changes, variants):
            namesakes = sum(each.name == file.name for each in files) > 1
            studies.append(Study(str(file.path) if namesakes else file.name, file, table, chosen))
    return studies


def require_one_variant(studies: Sequence[Study], draws_from: Path | None) -> None:
    names = [variant.name for study in studies for variant in study.variants]
    if draws_from and len(names) > 1:
        raise BayescheckError(
            f"{draws_from} holds the draws of one model, but there are {len(names)}: "
            f"{', '.join(names)}. Choose one with --variant."
        )


def _parsed(assignment: str) -> tuple[tuple[str, str], Any]:
    """((variant or "", key), value)"""
    target, equals, text = (part.strip() for part in assignment.partition("="))
    variant, _, key = target.rpartition(".")
    if not (equals and key and text):
        raise BayescheckError(f"--set {assignment!r} is not KEY=VALUE. Write, say, --set sd=2.")
    if text.lower() in ("true", "false", "none"):
        text = text.capitalize()
    try:
        return (variant, key), ast.literal_eval(text)
    except ValueError, SyntaxError:
        return (variant, key), text


def _takes(file: ModelFile, variant: str, key: str) -> bool:
    names = file.setting_names
    return (not variant or variant in file.variants) and (names is None or key in names)


def _require_known(
    files: Sequence[ModelFile], changes: Mapping[tuple[str, str], Any], variants: Sequence[str]
) -> None:
    known = [name for file in files for name in file.variants]
    for name in [*variants, *(variant for variant, _ in changes if variant)]:
        if name not in known:
            raise BayescheckError(
                f"There is no variant {name!r}. The variants are: {', '.join(known) or 'none'}."
            )
    for variant, key in changes:
        if not any(_takes(file, variant, key) for file in files):
            settings = ", ".join(name for file in files for name in file.setting_names or ())
            raise BayescheckError(
                f"--set names {key!r}, which is not a setting of "
                f"{' or '.join(file.name for file in files)}. Choose from: {settings or 'none'}."
            )
        if not any(key in ast.dump(file.tree) for file in files):
            message = f"--set names {key!r}, which the model file never mentions. Is it misspelt?"
            warnings.warn(message, stacklevel=1)


def _variants(
    file: ModelFile,
    data: DataFile | None,
    changes: Mapping[tuple[str, str], Any],
    wanted: Sequence[str],
) -> list[Variant]:
    replaced = file.get("DATA_REPLACES", ()) if data else ()
    own = {target: value for target, value in changes.items() if _takes(file, *target)}
    if clash := [key for _, key in own if key in replaced]:
        raise BayescheckError(f"--data takes the place of --set {clash[0]}. Give only one of them.")
    settings = {}
    for name, given in (file.variants or {file.name: {}}).items():
        if not wanted or name in wanted:
            settings[name] = {key: value for key, value in given.items() if key not in replaced}
            for scope in ("", name):
                settings[name] |= {key: v for (where, key), v in own.items() if where == scope}
    first = next(iter(settings.values()), {})
    if (own or replaced) and len(settings) > 1 and all(_same(first, s) for s in settings.values()):
        # What set the variants apart has been replaced, so their names no longer apply.
        settings = {data.path.stem if data else "as set": first}
    return [Variant(file, name, data, each) for name, each in settings.items()]


def _same(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)
