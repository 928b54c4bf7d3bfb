"""Options that several commands share, each declared once."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from cfnumba.errors import ParameterError


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class Repeats(StrEnum):
    LAST = "last"
    MEAN = "mean"
    ERROR = "error"


_DATA_HELP = "A ratings file, or the name of a data set such as ml-100k."

Data = Annotated[str, typer.Argument(metavar="DATA", help=_DATA_HELP, show_default=False)]
OptionalData = Annotated[
    str | None,
    typer.Argument(metavar="DATA", help=f"{_DATA_HELP} Synthetic ratings if left out."),
]
OutputFormat = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Seed = Annotated[int, typer.Option("--seed", min=0, metavar="N", help="The random seed.")]
Jobs = Annotated[int, typer.Option("--jobs", metavar="N", help="Threads; -1 for every core.")]
Titles = Annotated[
    Path | None,
    typer.Option("--titles", metavar="FILE", help="A file of item ids and their names."),
]

Reading = dict[str, Any]
"""Keyword arguments for `read_ratings`: only those that the user gave."""
FeatureTables = dict[str, Any]
"""Under item_features and user_features, if given: the `source`, and how to read it."""
Command = Callable[..., None]


def _reader_option(kind: Any, flags: str, description: str, metavar: str | None = None) -> Any:
    option = typer.Option(
        flags, help=description, metavar=metavar, rich_help_panel="Reading a file"
    )
    return Annotated[kind | None, option]


_READER_OPTIONS = {
    **{
        role: _reader_option(str, f"--{role}-column", "Name, or place from 0.", "COLUMN")
        for role in ("user", "item", "rating", "time", "weight")
    },
    "event_weights": _reader_option(str, "--event-weights", "Such as view=1,buy=5.", "WEIGHTS"),
    "unrated": _reader_option(float, "--unrated", "The value for 'seen, but not rated'.", "VALUE"),
    "separator": _reader_option(str, "--separator", "Such as ; or tab.", "TEXT"),
    "encoding": _reader_option(str, "--encoding", "Such as utf-8 or cp1252.", "NAME"),
    "date_format": _reader_option(str, "--date-format", "Such as %d/%m/%Y.", "FORMAT"),
    "header": _reader_option(bool, "--header/--no-header", "Whether a row names the columns."),
    "grid": _reader_option(bool, "--grid", "The file is a grid of users by items."),
    "baskets": _reader_option(bool, "--baskets", "Each line is a basket of items, with no user."),
    "scale": _reader_option(
        tuple[float, float], "--scale", "The lowest and highest rating.", "LOW HIGH"
    ),
    "duplicates": _reader_option(Repeats, "--duplicates", "What to keep of a repeated pair."),
}


def _event_weights(text: str) -> dict[str, float]:
    try:
        pairs = (part.rsplit("=", 1) for part in text.split(",") if part.strip())
        return {event.strip(): float(weight) for event, weight in pairs}
    except ValueError:
        raise ParameterError(f"Write --event-weights as in view=1,buy=5, not {text!r}.") from None


def _reading(given: dict[str, Any]) -> Reading:
    reading = {name: v.value if isinstance(v, Repeats) else v for name, v in given.items()}
    if "event_weights" in reading:
        reading["event_weights"] = _event_weights(reading["event_weights"])
    return reading


def _feature_options(side: str) -> dict[str, Any]:
    def option(suffix: str, metavar: str, description: str) -> Any:
        flag = f"--{side}-features{suffix}"
        return typer.Option(flag, metavar=metavar, help=description, rich_help_panel="Features")

    file = option("", "FILE", f"A table of {side} ids, with tags and numbers.")
    how = option(
        "-option",
        "NAME=VALUE",
        "An option of read_features, such as id=sku, columns=a,b, tags=a or header=false.",
    )
    return {side: Annotated[str | None, file], f"{side}_options": Annotated[list[str] | None, how]}


def _feature_tables(given: dict[str, Any]) -> FeatureTables:
    tables = {}
    for side in "item", "user":
        options = dict(map(_feature_option, given.get(f"{side}_options", ())))
        if side in given:
            tables[f"{side}_features"] = {"source": given[side], **options}
        elif options:
            raise ParameterError(f"--{side}-features-option needs --{side}-features FILE.")
    return tables


def _feature_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ParameterError(f"Write an option for features as in id=sku, not {text!r}.")
    if name in ("columns", "tags", "numbers"):
        return name, [part.strip() for part in value.split(",") if part.strip()]
    flags = {"true": True, "false": False} if name == "header" else {}
    return name, flags.get(value.lower(), value)


def _gathering(
    keyword: str, options: dict[str, Any], combine: Callable[[dict[str, Any]], Any]
) -> Callable[[Command], Command]:
    """A decorator that gives a command `options`. Those given reach it combined, as `keyword`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> None:
            values = {name: arguments.pop(f"{keyword}_{name}") for name in options}
            given = {name: value for name, value in values.items() if value is not None}
            command(**arguments, **{keyword: combine(given)})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != keyword]
        added = [
            inspect.Parameter(
                f"{keyword}_{name}", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind
            )
            for name, kind in options.items()
        ]
        gather.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        gather.__annotations__ = {each.name: each.annotation for each in own + added}
        return gather

    return decorate


reads_ratings = _gathering("reading", _READER_OPTIONS, _reading)
reads_item_features = _gathering("features", _feature_options("item"), _feature_tables)
reads_features = _gathering(
    "features", _feature_options("item") | _feature_options("user"), _feature_tables
)
