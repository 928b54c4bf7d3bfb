"""The `cfnumba` program: its commands, and how errors, notices and progress reach the user.

Commands import what they need when they run, so that `--help` pays for none of it.
"""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from cfnumba import __version__
from cfnumba.cli import describing, fitting, queries, studies
from cfnumba.cli.output import print_message
from cfnumba.errors import CfnumbaError, Notice
from cfnumba.progress import show_progress

BAD_INPUT = 2

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Recommending": [
        describing.info,
        fitting.fit,
        fitting.add_items,
        queries.recommend,
        queries.explain,
        queries.similar,
        queries.predict,
    ],
    "Studying models": [
        studies.compare,
        studies.run,
        studies.tune,
        studies.profile,
        describing.report,
    ],
}
for _group, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_group)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cfnumba {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Collaborative filtering: compare models on your ratings, then recommend with the best."""
    context.with_resource(show_progress())


@contextmanager
def _plain_notices() -> Iterator[None]:
    """Print a `Notice` as a line of its own, without Python's file and line number."""
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, Notice):
            print_message(f"Note: {message}")
        else:
            show_other(message, category, *place, **more)

    with warnings.catch_warnings():
        warnings.simplefilter("default", Notice)
        warnings.showwarning = show
        yield


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        place = error.filename2 or error.filename
        return f"{place}: {error.strerror}." if place else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "Memory ran out. Use less data or a smaller model, or free memory."
    return str(error)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit. Typer itself ends quietly on Ctrl-C and on a closed pipe."""
    if arguments is None:
        # The process is ours. Imports and compiling make many objects and little garbage.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            # A file or a pipe is for other programs, so it doesn't follow the terminal's locale.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        with _plain_notices():
            app(arguments, prog_name="cfnumba")
    except (CfnumbaError, OSError, MemoryError) as error:
        print_message(_describe(error))
        sys.exit(BAD_INPUT)
