"""The commands that write a model file: fit and add-items."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from cfnumba.cli.options import (
    Data,
    FeatureTables,
    Jobs,
    Reading,
    Seed,
    reads_features,
    reads_item_features,
    reads_ratings,
)
from cfnumba.cli.output import print_message
from cfnumba.cli.queries import Code, ModelFile
from cfnumba.errors import ParameterError, notify
from cfnumba.progress import clock

_USUAL_FILE = Path("model.cfm")


@reads_ratings
@reads_features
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
    features: FeatureTables,
) -> None:
    """Train a model on all of DATA and save it."""
    from cfnumba.files.tables.ratings import read_ratings
    from cfnumba.files.writing import ModelTarget
    from cfnumba.runner.commands import command_line
    from cfnumba.runner.model_spec import build_model, unwrapped
    from cfnumba.runner.sources import load_features, load_source

    # All that can be checked is, before the data is read, which may take minutes.
    target = (place := ModelTarget(out or _USUAL_FILE)).path
    if out is None and target.exists():
        raise ParameterError(
            f"{target} is already there. Pass --out {target} to replace it, or another name."
        )
    model = build_model({**dict(map(parse_setting, settings or [])), "model": name}, seed=seed)
    if unwrapped(model) is not model:
        raise ParameterError(f"{name} can't be saved. Derive it from cfnumba.Model.")
    if model.n_jobs == -1:
        model.set_params(n_jobs=jobs)._check_parameters()
    model._refuse_unused(*features.values())
    described = {key: load_features(**table) for key, table in features.items()}
    ratings = load_source(data, **reading).ratings
    unrated = {option: value for option, value in reading.items() if option != "rating"}
    pairs = implicit and read_ratings(implicit, **unrated)
    held_out = validation and read_ratings(validation, **reading)
    started = clock()
    model.fit(ratings, implicit=pairs, validation=held_out, **described)
    seconds = clock() - started
    if held_out is not None and "validation_rmse" not in model.history_:
        notify(f"{name} does not stop early, so --validation was not used. Try --model svdpp.")
    while not place.replace(model.save):
        place = place.beside()
    if place.path != target:
        raise ParameterError(
            f"Another program wrote {target} during the fit, so that is kept, "
            f"and this model is saved as {place.path}."
        )
    if hasattr(model, "summary"):
        print_message(model.summary())
    code = name.rpartition(":")[0] or None
    print_message(
        f"Fitted {name} to {len(ratings):,}{' synthetic' * ratings.synthetic} rows "
        f"({ratings.n_users:,} users, {ratings.n_items:,} items) in {seconds:.1f} s, "
        f"and saved it as {target}."
    )
    names = described["item_features"].cells if "item_features" in described else ()
    has_titles = any(name.lower().endswith(("title", "name")) for name in names)
    titles = features["item_features"]["source"] if has_titles else None
    command = command_line("recommend", target, "USER", why=True, code=code, titles=titles)
    print_message(f"Next: {command}")


@reads_ratings
@reads_item_features
def add_items(
    model: ModelFile,
    *,
    ratings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The items' first ratings or clicks.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to save the new model. It may be MODEL.")
    ],
    code: Code = None,
    jobs: Jobs = -1,
    reading: Reading,
    features: FeatureTables,
) -> None:
    """Give a model new items, from their features, first ratings or both, with no new fit."""
    from cfnumba.cli.serving import open_model
    from cfnumba.files.tables.ratings import read_ratings
    from cfnumba.files.writing import ModelTarget
    from cfnumba.runner.sources import load_features

    if ratings is None and not features:
        raise ParameterError(
            "Describe the items with --item-features FILE, --ratings FILE or both."
        )
    target = (place := ModelTarget(out)).path
    table = features.get("item_features", {})
    # Given only the path, the model reads the file in the light of the one that it was fitted on.
    described = load_features(**table) if len(table) > 1 else table.get("source")
    # Ids are taken as they are typed: a new "Solaris (2002)" must not become the known Solaris.
    rows = ratings and read_ratings(ratings, **reading)
    before = open_model(model, code, jobs)
    after = before.add_items(described, rows)
    if not place.replace(after.save):
        raise ParameterError(
            f"Another program wrote {target} in the meantime, so no item was added. Run this again."
        )
    old, new = before.feedback_, after.feedback_
    print_message(
        f"Added {new.n_items - old.n_items:,} items, {new.n_users - old.n_users:,} users and "
        f"{len(new) - len(old):,} rows, and saved the model as {target}."
    )


def parse_setting(setting: str) -> tuple[str, Any]:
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
