"""Writing output: all of a file or none of it, and never over someone else's."""

import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from bayescheck import __version__
from bayescheck.core.errors import BayescheckError
from bayescheck.core.journal import digest

GENERATOR = f"bayescheck {__version__}"
STAMP = {"generator": GENERATOR, "format_version": 1}
_HDF5 = b"\x89HDF"
_GROUPS = {"posterior", "sample_stats", "observed_data", "constant_data"}
_MARK = re.compile(rb'<meta name="generator" content="bayescheck |\A{\s*"generator": "bayescheck ')


def json_bytes(record: Mapping[str, Any]) -> bytes:
    """`record` starts with `STAMP`, and is what `jsonable` returns."""
    return f"{json.dumps(record, indent=1, allow_nan=False)}\n".encode()


def netcdf_bytes(fit: xr.DataTree) -> bytes:
    marked = fit.copy()
    marked.attrs |= {"generator": GENERATOR, "checksum": _checksum(fit)}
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
        if path.exists() and (reason := _reason_to_keep(path)):
            raise BayescheckError(
                f"{path} {reason}, so it is left alone. Move it, or choose another place."
            )
    except OSError as error:
        raise BayescheckError(f"Cannot write {path}: {error.strerror or error}.") from error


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
        raise BayescheckError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _reason_to_keep(path: Path) -> str | None:
    foreign = "exists and was not written by bayescheck"
    if not path.is_file():
        return foreign
    with path.open("rb") as file:
        start = file.read(300)
    if not start.startswith(_HDF5):
        return None if _HDF5.startswith(start) or _MARK.search(start) else foreign
    try:
        with xr.open_datatree(path, engine="h5netcdf") as fit:
            if not str(fit.attrs.get("generator")).startswith("bayescheck "):
                return foreign
            # The first release wrote no checksum.
            if "checksum" in fit.attrs:
                untouched = fit.attrs["checksum"] == _checksum(fit)
            else:
                untouched = {each.relative_to(fit) for each in fit.descendants} <= _GROUPS
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        return f"is truncated, damaged or open in another program ({error})"
    return None if untouched else "has been changed or added to since bayescheck wrote it"


def _checksum(fit: xr.DataTree) -> str:
    """Of all that survives netCDF as it is: the names of groups, variables and attributes, and
    the numbers."""
    return digest(
        {
            node.path: [
                sorted(node.attrs.keys() - {"generator", "checksum"}),
                {
                    name: each.values.astype(float) if each.dtype.kind in "biuf" else None
                    for name, each in node.data_vars.items()
                },
            ]
            for node in fit.subtree
        }
    )
