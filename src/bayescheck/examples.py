"""Bundled models with hand-written answers, to try a sampler on. None needs outside data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bayescheck.core.errors import BayescheckError
from bayescheck.studies import model_file

if TYPE_CHECKING:
    from bayescheck.checking.references.handwritten import Reference

__all__ = ["Example", "load", "names", "tags"]


@dataclass(frozen=True, eq=False)
class Example:
    """A PyMC model and its answer. It unpacks: `model, reference = load(name)`."""

    name: str
    summary: str
    tags: tuple[str, ...]
    model: Any
    reference: Reference

    def __iter__(self) -> Iterator[Any]:
        return iter((self.model, self.reference))

    def __repr__(self) -> str:
        return f"{self.name} ({', '.join(self.tags)}): {self.summary}"


def tags() -> list[str]:
    """Every tag that some example has."""
    return sorted({tag for name in model_file.bundled() for tag in _file(name).tags})


def names(tag: str | None = None) -> list[str]:
    """The examples' names: all, or those with this tag."""
    if tag is not None and tag not in tags():
        raise BayescheckError(f"No example is tagged {tag!r}. Choose from: {', '.join(tags())}.")
    return [name for name in model_file.bundled() if tag is None or tag in _file(name).tags]


def load(name: str, *, variant: str | None = None, **settings: Any) -> Example:
    """A new copy of an example, with the settings of one of its variants or with your own."""
    if name not in names():
        raise BayescheckError(f"There is no example {name!r}. Choose from: {', '.join(names())}.")
    file = _file(name)
    if variant is not None:
        if variant not in file.variants:
            choices = ", ".join(map(repr, file.variants)) or "none"
            raise BayescheckError(f"{name} has no variant {variant!r}. Its variants: {choices}.")
        settings = file.variants[variant] | settings
    return Example(
        name, file.summary, file.tags, file.model(**settings), file.reference(**settings)
    )


def _file(name: str) -> model_file.ModelFile:
    """By its path, so that a file of the same name in the working folder cannot stand in."""
    return model_file.load(model_file.BUNDLED / f"{name}.py")
