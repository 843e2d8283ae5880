"""Writing output: all of a file or none of it, and never over someone else's."""

import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import xarray as xr

from bayescheck import __version__
from bayescheck.core.errors import BayescheckError

GENERATOR = f"bayescheck {__version__}"
STAMP = {"generator": GENERATOR, "format_version": 1}
_MARK = re.compile(rb'<meta name="generator" content="bayescheck |\A{\s*"generator": "bayescheck ')


def json_bytes(record: Mapping[str, Any]) -> bytes:
    """`record` starts with `STAMP`, and is what `jsonable` returns."""
    return f"{json.dumps(record, indent=1, allow_nan=False)}\n".encode()


def netcdf_bytes(fit: xr.DataTree) -> bytes:
    marked = fit.copy()
    marked.attrs["generator"] = GENERATOR
    return bytes(marked.to_netcdf(engine="h5netcdf"))


def require_replaceable(path: Path) -> None:
    """Refuses a path that cannot be written, or that holds what bayescheck did not write."""
    try:
        nearest = next(each for each in path.absolute().parents if each.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise BayescheckError(
                f"Cannot write {path}: {nearest} is not a folder that you may write to. "
                "Choose another place."
            )
        if path.exists() and not (path.is_file() and _is_ours(path)):
            raise BayescheckError(
                f"{path} exists and was not written by bayescheck, so it is left alone. "
                "Move it, or choose another place."
            )
    except OSError as error:
        raise BayescheckError(f"Cannot write {path}: {error.strerror}.") from error


def write(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all have been written in full beside their places."""
    for path in contents:
        require_replaceable(path)
    drafts = {path: path.with_name(f".bayescheck-{uuid.uuid4().hex}") for path in contents}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[path])
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise BayescheckError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(300)
    if start.startswith(b"\x89HDF"):
        with h5netcdf.File(path) as file:
            return str(file.attrs.get("generator")).startswith("bayescheck ")
    return not start or _MARK.search(start) is not None
