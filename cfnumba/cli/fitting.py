"""`cfnumba fit`: from a ratings file to a model file."""

import shlex
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from cfnumba.cli.options import Data, Jobs, Reading, Seed, reads_ratings
from cfnumba.cli.output import print_message
from cfnumba.errors import ParameterError
from cfnumba.progress import clock

_FOR_RATINGS = "integrated"
_FOR_CLICKS = "item-knn"
_USUAL_FILE = Path("model.cfm")


@reads_ratings
def fit(
    data: Data,
    *,
    name: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="NAME",
            help=f"As `compare` names it. By default {_FOR_RATINGS}, or {_FOR_CLICKS} for clicks.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter, such as n_factors=100."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"Where to save the model; by default {_USUAL_FILE}."),
    ] = None,
    implicit: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="More users and items, as implicit feedback only."),
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Ratings on which to stop early.")
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = -1,
    reading: Reading,
) -> None:
    """Train a model on all of DATA and save it."""
    from cfnumba.files.tables.ratings import read_ratings
    from cfnumba.runner.naming import build_model
    from cfnumba.runner.sources import load_source

    if name and ":" in name:
        raise ParameterError(
            "The other commands could not open a model of your own, since a model file never runs "
            "code. Import the class in Python, and use its fit and save there."
        )
    target = _target(out)
    parameters = {"n_jobs": jobs, **dict(map(_parse_setting, settings or []))}
    # A named model is checked before the data is read, which may take minutes.
    model = build_model({**parameters, "model": name}, seed=seed) if name else None
    ratings = load_source(data, **reading).ratings
    if model is None:
        name = _FOR_RATINGS if ratings.n_ratings else _FOR_CLICKS
        model = build_model({**parameters, "model": name}, seed=seed)
    unrated = {option: value for option, value in reading.items() if option != "rating"}
    pairs = implicit and read_ratings(implicit, **unrated)
    held_out = validation and read_ratings(validation, **reading)
    started = clock()
    model.fit(ratings, implicit=pairs, validation=held_out)
    seconds = clock() - started
    model.save(target)
    print_message(
        f"Fitted {name} to {len(ratings):,}{' synthetic' * ratings.synthetic} rows "
        f"({ratings.n_users:,} users, {ratings.n_items:,} items) in {seconds:.1f} s, "
        f"and saved it as {target}.\n"
        f"Next: cfnumba recommend {shlex.quote(str(target))} USER --why"
    )


def _target(out: Path | None) -> Path:
    """Only an earlier model is ever replaced, and only when --out names it."""
    from cfnumba.models.core.storage import is_model_file

    target = (out or _USUAL_FILE).expanduser()
    if not target.exists():
        return target
    if out is None:
        raise ParameterError(
            f"{target} is already there. Pass --out {target} to replace it, or another name."
        )
    if not (is_model_file(target) or (target.is_file() and target.stat().st_size == 0)):
        raise ParameterError(
            f"--out {target} is not a model file, so it won't be replaced. "
            "Choose another name, such as films.cfm."
        )
    return target


def _parse_setting(setting: str) -> tuple[str, Any]:
    """The value is as in an experiment file, except that a word needs no quotes."""
    name, equals, text = (part.strip() for part in setting.partition("="))
    name = name.replace("-", "_")
    if not equals or name == "model":
        raise ParameterError(
            f"--set {setting} should be a parameter and its value, such as --set n_factors=100."
        )
    if text.lower() in ("true", "false", "none"):
        text = text.lower()
    with suppress(tomllib.TOMLDecodeError):
        return name, tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError):
        return name, float(text)  # TOML has no .5
    return name, text
