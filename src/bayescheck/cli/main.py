"""The three commands. Heavy imports wait inside them, so that `--help` and `list` are quick."""

import atexit
import gc
import io
import json
import os
import secrets
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bayescheck import __version__
from bayescheck.core.errors import BayescheckError
from bayescheck.core.findings import BayescheckWarning
from bayescheck.studies.model_file import WORKED_STUDIES, bundled, load

EXIT_CODES = {"pass": 0, "fail": 1, "bad input": 2, "inconclusive": 3, "interrupted": 130}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive or unreliable.",
)


def _option(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, show_default=False, **more)


Data = Annotated[Path | None, _option("A CSV, TSV, Excel or Parquet table.", metavar="FILE")]
Assignments = Annotated[
    list[str] | None,
    _option(
        "Change a setting; VARIANT.KEY=VALUE changes one variant's.", "--set", metavar="KEY=VALUE"
    ),
]
Variants = Annotated[list[str] | None, _option("Only this variant.", "--variant", metavar="NAME")]
Decimal = Annotated[Literal[".", ","] | None, _option("The decimal mark of the data.")]
Sheet = Annotated[str | None, _option("The sheet of an Excel file.", metavar="NAME")]
DrawsFrom = Annotated[Path | None, _option("Use this fit, and sample nothing.", metavar="FIT.nc")]
Seed = Annotated[int | None, _option("Fix the random seed.", min=0, metavar="N")]
Json = Annotated[bool, _option("Print the result as JSON, and nothing else.", "--json")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bayescheck {__version__}")
        raise typer.Exit


@app.callback()
def bayescheck(
    version: Annotated[
        bool, _option("Print the version.", "--version", callback=_print_version)
    ] = False,
) -> None:
    """Exact posteriors, honest evidence and checks of samplers for PyMC models.

    MODEL is a Python file with `def model(data, **settings)`, or the name of a bundled one.
    """


@app.command()
def run(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL", help="By default, the two worked studies."),
    ] = None,
    data: Data = None,
    assignments: Assignments = None,
    variants: Variants = None,
    draws_from: DrawsFrom = None,
    out: Annotated[Path, typer.Option(help="Where to write.", metavar="DIR")] = Path("reports"),
    decimal: Decimal = None,
    sheet: Sheet = None,
    cores: Annotated[int | None, _option("Variants to run at once.", min=1, metavar="N")] = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Solve, sample, check and compare, and write a report."""
    with _working():
        # On import this searches every loaded module, so it is quickest before the others.
        import arviz_base  # noqa: F401

        from bayescheck.studies.plan import plan

        studies = plan(
            models or WORKED_STUDIES,
            data=data,
            assignments=assignments or (),
            variants=variants or (),
            decimal=decimal,
            sheet=sheet,
        )
        from bayescheck.studies import run as runner

        _collect_from_here()
        seed = secrets.randbelow(2**31) if seed is None else seed
        outcome = runner.run(studies, out, seed=seed, draws_from=draws_from, cores=cores)
    _print(outcome.to_dict() if as_json else f"{outcome}\n\nReport: {out / runner.REPORT}")
    for mistake in outcome.mistakes:
        print(f"Error: {mistake}", file=sys.stderr)
    raise typer.Exit(EXIT_CODES["bad input" if outcome.mistakes else outcome.verdict])


@app.command()
def evidence(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file or bundled name.")],
    data: Data = None,
    assignments: Assignments = None,
    variants: Variants = None,
    method: Annotated[
        str | None,
        _option(
            "auto (the default), exact, bridge, importance, smc, pymc-smc or laplace.", metavar="M"
        ),
    ] = None,
    draws_from: DrawsFrom = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Print the log evidence, of each variant if there are several."""
    with _working():
        from bayescheck.studies.plan import plan

        (study,) = plan(
            [model],
            data=data,
            assignments=assignments or (),
            variants=variants or (),
            decimal=decimal,
            sheet=sheet,
        )
        from bayescheck.studies.evidences import evidences

        _collect_from_here()
        for finding in study.data.findings if study.data else ():
            print(f"[{finding.severity}] {finding}", file=sys.stderr)
        found = evidences(study, method=method, draws_from=draws_from, seed=seed)
    if len(found) == 1:
        (only,) = found.values()
        _print(only.to_dict() if as_json else str(only))
    elif as_json:
        _print({name: each.to_dict() for name, each in found.items()})
    else:
        _print("\n".join(f"{name}: {each}" for name, each in found.items()))
    reliable = all(each.reliable for each in found.values())
    raise typer.Exit(EXIT_CODES["pass" if reliable else "inconclusive"])


@app.command("list")
def list_models(as_json: Json = False) -> None:
    """List the bundled models."""
    files = [load(name) for name in bundled()]
    if as_json:
        _print({f.name: {"summary": f.summary, "tags": f.tags, "path": str(f.path)} for f in files})
        return
    width = max(len(file.name) for file in files)
    rows = "\n".join(f"{file.name:{width}}  {file.summary}" for file in files)
    _print(f"{rows}\n\nTo start your own, copy one from {files[0].path.parent}")


@contextmanager
def _working() -> Iterator[None]:
    """Keeps standard output for the result, and turns a refusal or Ctrl-C into an exit code."""
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.simplefilter("ignore", BayescheckWarning)
            warnings.showwarning = lambda message, *place: print(f"Warning: {message}")
            yield
    except BayescheckError as refusal:
        print(f"Error: {refusal}", file=sys.stderr)
        raise typer.Exit(EXIT_CODES["bad input"]) from refusal
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        raise typer.Exit(EXIT_CODES["interrupted"]) from None
    except Exception as fault:
        # Python's own exit code for a crash is 1, which would read as a failed check.
        traceback.print_exc()
        print("Error: bayescheck could not handle this input. Please report it.", file=sys.stderr)
        raise typer.Exit(EXIT_CODES["bad input"]) from fault


def _collect_from_here() -> None:
    gc.freeze()
    gc.enable()


def _print(result: str | dict[str, Any]) -> None:
    print(result if isinstance(result, str) else json.dumps(result, indent=1, allow_nan=False))


def main() -> None:
    # A model file's plots go into the report, never into a window.
    os.environ["MPLBACKEND"] = "Agg"
    # A label that the terminal's encoding lacks must not cost the result.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # PyMC and ArviZ make a million lasting objects, which the collector would scan in vain:
    # again and again while they load, and once more at exit.
    gc.disable()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="bayescheck")
