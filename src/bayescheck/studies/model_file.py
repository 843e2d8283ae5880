"""Model files: plain Python that builds a PyMC model from a table and some settings.

A file is read without being run, so that listing the bundled ones does not wait for PyMC.
"""

import ast
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from bayescheck.core.errors import BayescheckError
from bayescheck.core.signatures import signature_of

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the files inside the package; a checkout keeps them at its top level.
BUNDLED = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parents[1] / "models"
WORKED_STUDIES = ("bernoulli", "goals")
WHERE_OPTIONS_GO = "In a model file, such options go in a dict named EVIDENCE."


class ModelFileError(BayescheckError):
    """A model file could not be read, or its code raised."""


@dataclass(frozen=True)
class ModelFile:
    """One model file. Its code runs when something that it defines is first asked for."""

    path: Path
    tree: ast.Module

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def summary(self) -> str:
        """The first line of the file's docstring."""
        return (ast.get_docstring(self.tree) or "").partition("\n")[0]

    @property
    def description(self) -> list[str]:
        """The paragraphs of the docstring after its first line."""
        rest = (ast.get_docstring(self.tree) or "").partition("\n")[2]
        return [" ".join(each.split()) for each in rest.split("\n\n") if each.strip()]

    @property
    def tags(self) -> tuple[str, ...]:
        """`TAGS`, which must be a literal."""
        for statement in self.tree.body:
            match statement:
                case ast.Assign(targets=[ast.Name(id="TAGS")], value=value):
                    return tuple(ast.literal_eval(value))
        return ()

    @property
    def variants(self) -> dict[str, dict[str, Any]]:
        """`VARIANTS`: the settings under each name. Empty if the file has none."""
        variants = self.options("VARIANTS")
        if not all(isinstance(each, Mapping) for each in variants.values()):
            raise ModelFileError(
                f"VARIANTS in {self.path} must map each name to a dict of settings, "
                'as in {"wide": {"sd": 10}}.'
            )
        return {str(name): dict(settings) for name, settings in variants.items()}

    @property
    def setting_names(self) -> list[str] | None:
        """The settings that `model` takes, or None if it takes any."""
        parameters = list(signature_of(self._builder).parameters.values())[1:]
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return None
        return [each.name for each in parameters]

    @property
    def roles(self) -> dict[str, Any]:
        """The options in `EVIDENCE` that say what the model means, and so go to every call."""
        options = self.options("EVIDENCE")
        return {name: options[name] for name in ("improper", "potentials") if name in options}

    @property
    def words(self) -> set[str]:
        """Whatever the code might mean as a column: strings, terms of formulas, `data.name`."""
        words: set[str] = set()
        for node in ast.walk(self.tree):
            match node:
                case ast.Constant(value=str(text)):
                    words.update(re.findall(r"\w+", text) if "~" in text else [text])
                case ast.Attribute(value=ast.Name(id="data" | "df"), attr=name):
                    words.add(name)
        return words

    def get(self, name: str, default: Any = None) -> Any:
        """Whatever the file defines under `name`."""
        return getattr(self._module, name, default)

    def options(self, name: str) -> dict[str, Any]:
        """The dict that the file defines under `name`, or an empty one."""
        return self._as_dict(name, self.get(name, {}))

    def _as_dict(self, name: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ModelFileError(
                f"{name} in {self.path} is a {type(value).__name__}. Write it as a dict."
            )
        return dict(value)

    def requests(self, name: str, variant: str) -> list[dict[str, Any]]:
        """The options of each call on `variant` that `name` asks for, in a dict or a list."""
        value = self.get(name, [])
        listed = value if isinstance(value, list | tuple) else [value]
        asked = [self._as_dict(name, each) for each in listed]
        if unknown := {v for each in asked for v in each.get("variants", ())} - set(self.variants):
            raise ModelFileError(
                f"{name} in {self.path} names the variant {min(unknown)!r}. "
                f"List some of: {', '.join(self.variants)}."
            )
        return [each for each in asked if variant in each.pop("variants", [variant])]

    def model(self, data: Any = None, /, **settings: Any) -> Any:
        """The file's PyMC model."""
        import pymc as pm

        from bayescheck.model.bambi_models import as_pymc, is_bambi
        from bayescheck.studies.observations import whole_counts_only

        known = self.setting_names
        if known is not None and (unknown := [each for each in settings if each not in known]):
            raise ModelFileError(
                f"The model in {self.path} has no setting {unknown[0]!r}. "
                f"Its settings are: {', '.join(known) or 'none'}."
            )
        with self.blamed(), whole_counts_only():
            model = self._builder(_copy(data), **settings)
            model = as_pymc(model) if is_bambi(model) else model
        if not isinstance(model, pm.Model):
            raise ModelFileError(
                f"model() in {self.path} returned {type(model).__name__!r}, not a pm.Model or a "
                "bambi.Model. End it with `return model`."
            )
        return model

    def reference(self, data: Any = None, /, **settings: Any) -> Any:
        """The file's hand-written answer, or None if it has none."""
        function = self.get("reference")
        with self.blamed():
            return None if function is None else function(_copy(data), **settings)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns an exception in the file's code into a refusal that shows the file's own line."""
        try:
            yield
        except ModelFileError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename == str(self.path)]
            if isinstance(error, BayescheckError) and not own:
                raise
            place = (
                f", line {own[-1].lineno}:\n    {own[-1].line}\n" if own else " could not be run. "
            )
            kind = "" if isinstance(error, BayescheckError) else f"{type(error).__name__}: "
            raise ModelFileError(f"{self.path}{place}{kind}{error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded_once, (self.path,)

    @cached_property
    def _builder(self) -> Any:
        if not callable(builder := self.get("model")):
            raise ModelFileError(
                f"{self.path} has no function `model`. "
                "Add `def model(data, **settings)`, returning a pm.Model."
            )
        return builder

    @cached_property
    def _module(self) -> ModuleType:
        module = ModuleType(f"bayescheck_model_{self.name}")
        module.__file__ = str(self.path)
        # As for a script, the file may import its neighbours.
        if self.path.parent != BUNDLED and str(self.path.parent) not in sys.path:
            sys.path.append(str(self.path.parent))
        # Dataclasses look their module up by name. Afterwards it stays unlisted, so that the
        # file's functions reach other processes by value.
        sys.modules[module.__name__] = module
        try:
            with self.blamed():
                exec(compile(self.tree, self.path, "exec"), vars(module))
        finally:
            del sys.modules[module.__name__]
        return module


def bundled() -> list[str]:
    """The names of the model files that ship with the package."""
    return sorted(path.stem for path in BUNDLED.glob("[!_]*.py"))


def load(name: str | Path) -> ModelFile:
    """The model file at this path, or else the bundled one of this name."""
    path = Path(name)
    if not path.is_file():
        if str(name) not in bundled():
            raise ModelFileError(
                f"{str(name)!r} is neither a file nor a bundled model. "
                f"Give the path of a model file, or one of: {', '.join(bundled())}."
            )
        path = BUNDLED / f"{name}.py"
    try:
        return ModelFile(path.resolve(), ast.parse(path.read_bytes(), path))
    except SyntaxError as error:
        line = (error.text or "").strip()
        raise ModelFileError(
            f"{path}, line {error.lineno}:\n    {line}\nSyntaxError: {error.msg}"
        ) from error
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror}.") from error


@cache
def _loaded_once(path: Path) -> ModelFile:
    """A worker runs a file's code once, however many jobs it gets."""
    return load(path)


def _copy(data: Any) -> Any:
    """What one variant does to the table must not reach the next."""
    return None if data is None else data.copy()
