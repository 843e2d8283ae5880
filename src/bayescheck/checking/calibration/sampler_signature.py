"""What can be seen of a sampler: while it stays the same, finished repeats still hold."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from bayescheck.core.journal import digest

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def signature(sampler: Any) -> list[Any]:
    """The sampler and the whole of the file that defines it."""
    if isinstance(sampler, str):
        return [sampler]
    if isinstance(sampler, partial):
        return [signature(sampler.func), _plain([*sampler.args, *sampler.keywords.values()])]
    code = sampler if inspect.isroutine(sampler) else type(sampler).__call__
    if not inspect.isfunction(code := getattr(code, "__func__", code)):
        return [repr(sampler)]
    file = Path(code.__code__.co_filename)
    closure = inspect.getclosurevars(code)
    state = getattr(getattr(sampler, "__self__", sampler), "__dict__", {})
    return [
        code.__qualname__,
        code.__code__.co_code,
        file.read_bytes() if file.is_file() else None,
        _plain([*code.__code__.co_consts, *(code.__defaults__ or ()), *state.values()]),
        _plain([*closure.nonlocals.values(), *closure.globals.values()]),
    ]


def reachable_code(sampler: Any) -> str:
    """A digest of the user's code that the sampler can run, and of its libraries' versions.

    An imported module counts as a whole. Of the sampler's own file only what it refers to counts,
    since that file often holds the call of `calibrate` too.
    """
    parts, modules = set(), set()
    for each in _reachable(sampler):
        if isinstance(each, ModuleType):
            modules.add(each.__name__)
        elif isinstance(each, FunctionType | type):
            modules.add(each.__module__)
            if isinstance(each, FunctionType) and not _is_library(each.__module__):
                codes = list(_nested(each.__code__))
                texts = [[code.co_code, code.co_names, _settings(code.co_consts)] for code in codes]
                parts.add(digest([texts, _settings(_used(each))]))
    while isinstance(sampler, partial):
        parts.add(digest(_settings([*sampler.args, *sampler.keywords.values()])))
        sampler = sampler.func
    contents = _with_imports(modules)
    if not _is_library(own := getattr(sampler, "__module__", "")):
        contents.pop(own, None)
    return digest([sorted(parts), list(contents.values())])


def _reachable(sampler: Any) -> Iterable[Any]:
    """What the sampler refers to, directly or not, short of the insides of libraries."""
    seen, waiting = {}, [sampler]
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen[id(each)] = each
        match each:
            case partial():
                waiting += [each.func, *each.args, *each.keywords.values()]
            case dict() | list() | tuple():
                waiting += filter(callable, each.values() if isinstance(each, dict) else each)
            case FunctionType() if not _is_library(each.__module__):
                waiting += _used(each)
            case type() if not _is_library(each.__module__):
                waiting += [*each.__bases__, *vars(each).values()]
            case ModuleType() | type():
                pass
            case _ if not _is_library(type(each).__module__):
                waiting += [type(each), *getattr(each, "__dict__", {}).values()]
            case _ if callable(each) or isinstance(each, classmethod | property):
                # Methods, and whatever a decorator has wrapped.
                inner = ("__func__", "__self__", "__wrapped__", "fget")
                waiting += [getattr(each, name, None) for name in inner]
    return seen.values()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)


def _used(function: FunctionType) -> list[Any]:
    names = [name for code in _nested(function.__code__) for name in code.co_names]
    return [
        *(function.__globals__[name] for name in names if name in function.__globals__),
        *inspect.getclosurevars(function).nonlocals.values(),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
    ]


def _with_imports(modules: set[str]) -> dict[str, Any]:
    """These modules and all that they import: the text of the user's, a library's version."""
    found: dict[str, Any] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in found or (_is_library(name) and package in found):
            continue
        if _is_library(name):
            found[package] = None
            with suppress(metadata.PackageNotFoundError):
                found[package] = metadata.version(package)
        elif file := _file(name):
            found[name] = text = file.read_bytes()
            parent = name if file.stem == "__init__" else name.rpartition(".")[0]
            waiting += [parent] * bool(parent)
            with suppress(SyntaxError, ValueError):  # Compiled extensions have no source.
                waiting += _imports(ast.parse(text), parent)
    return dict(sorted(found.items()))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{each.name}" for each in node.names))


def _file(module: str) -> Path | None:
    origin = getattr(sys.modules.get(module), "__file__", None)
    with suppress(ImportError, ValueError, AttributeError):
        origin = origin or getattr(find_spec(module), "origin", None)
    return Path(origin) if origin and Path(origin).is_file() else None


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if file := _file(package):
        installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
        return installed or package == "bayescheck" or file.is_relative_to(_STANDARD_LIBRARY)
    return package in sys.stdlib_module_names


def _settings(values: Iterable[Any]) -> list[Any]:
    """The plain values, and those within tuples and dicts."""
    values = list(values)
    groups = (
        each.values() if isinstance(each, dict) else each
        for each in values
        if isinstance(each, tuple | dict)
    )
    return [*_plain(values), *filter(None, (_plain(list(each)) for each in groups))]


def _plain(values: list[Any]) -> list[Any]:
    return [each for each in values if isinstance(each, str | int | float | np.ndarray | None)]
