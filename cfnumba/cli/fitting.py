"""`cfnumba fit`: from a ratings file to a model file."""

import shlex
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from cfnumba.cli.options import Data, Jobs, Reading, Seed, reads_ratings
from cfnumba.cli.output import print_message
from cfnumba.errors import ParameterError, notify
from cfnumba.progress import clock

_USUAL_FILE = Path("model.cfm")


@reads_ratings
def fit(
    data: Data,
    *,
    name: Annotated[
        str,
        typer.Option(
            "--model", metavar="NAME", help="As `compare` names it, or your own as FILE.py:CLASS."
        ),
    ] = "recommender",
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
    from cfnumba.files.writing import check_model_target
    from cfnumba.runner.plan.model_spec import build_model, unwrapped
    from cfnumba.runner.plan.sources import load_source

    # All that can be checked is, before the data is read, which may take minutes.
    check_model_target(target := (out or _USUAL_FILE).expanduser())
    if out is None and target.exists():
        raise ParameterError(
            f"{target} is already there. Pass --out {target} to replace it, or another name."
        )
    model = build_model({**dict(map(_parse_setting, settings or [])), "model": name}, seed=seed)
    if unwrapped(model) is not model:
        raise ParameterError(f"{name} can't be saved. Derive it from cfnumba.Model.")
    if model.n_jobs == -1:
        model.set_params(n_jobs=jobs)._check_parameters()
    ratings = load_source(data, **reading).ratings
    unrated = {option: value for option, value in reading.items() if option != "rating"}
    pairs = implicit and read_ratings(implicit, **unrated)
    held_out = validation and read_ratings(validation, **reading)
    started = clock()
    model.fit(ratings, implicit=pairs, validation=held_out)
    seconds = clock() - started
    if held_out is not None and "validation_rmse" not in model.history_:
        notify(f"{name} does not stop early, so --validation was not used. Try --model svdpp.")
    check_model_target(target)
    model.save(target)
    if hasattr(model, "summary"):
        print_message(model.summary())
    code = f" --code {shlex.quote(name.rpartition(':')[0])}" if ":" in name else ""
    print_message(
        f"Fitted {name} to {len(ratings):,}{' synthetic' * ratings.synthetic} rows "
        f"({ratings.n_users:,} users, {ratings.n_items:,} items) in {seconds:.1f} s, "
        f"and saved it as {target}.\n"
        f"Next: cfnumba recommend {shlex.quote(str(target))} USER --why{code}"
    )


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
