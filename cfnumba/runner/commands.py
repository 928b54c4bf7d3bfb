"""What the commands share: their experiment, how one is written down, and where results go."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cfnumba.checks import check_value
from cfnumba.errors import CfnumbaError, ParameterError
from cfnumba.models.registry import MODELS, SLOW_MODELS
from cfnumba.runner.experiment import (
    Experiment,
    StudySeed,
    as_table,
    check_experiment,
    load_metrics,
)

RUNS = Path("runs")
ALL = "all"
LISTS = {"relevant_from": "liked", "max_users": "auto"}
"""The [ranking] table of `compare` and `tune`."""

Models = str | Sequence[Any] | None
"""Names with commas between, or a list of names, estimators and [[models]] tables."""


def preset(
    origin: str,
    data: Any,
    models: Models,
    seed: int,
    reading: Mapping[str, Any] | None,
    split: Mapping[str, Any],
    **more: Any,
) -> Experiment:
    """The experiment behind `compare`, whose data and split `tune` and `profile` use too."""
    check_value(origin, "seed", seed, StudySeed)
    tables = [model if isinstance(model, dict) else {"model": model} for model in listed(models)]
    content = {
        "title": "Models compared",
        "data": {"source": data, "reader": dict(reading or {})},
        "split": {name: value for name, value in split.items() if value is not None}
        | ({"seed": int(seed)} if split.get("test") is None else {}),
        "ranking": LISTS,
        "seeds": [int(seed)],
        "models": [{"optional": True, **table} for table in tables],
    }
    return load_metrics(check_experiment(content | more, origin), Path())


def listed(models: Models) -> list[Any]:
    if models is None or models == ALL:
        return [name for name in MODELS if models == ALL or name not in SLOW_MODELS]
    if isinstance(models, str):
        models = list(dict.fromkeys(filter(None, map(str.strip, models.split(",")))))
    if not isinstance(models, Sequence) or not models:
        raise ParameterError(f"Give a list of models, or {ALL!r}. There are: {', '.join(MODELS)}.")
    return list(models)


def fresh_folder(stem: str) -> Path:
    """A new, empty folder such as runs/compare-3."""
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := RUNS / f"{stem}-{number}").mkdir(parents=True)
            break
    return folder


def slug(text: str) -> str:
    """Users' text as a harmless part of a file's name."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:60] or "study"


def command_line(*arguments: Any, **options: Any) -> str:
    """A `cfnumba` command, without the options that are None."""
    words = [str(argument) for argument in arguments if argument is not None]
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, dict):
            words += [f"--{flag}", ",".join(f"{key}={each}" for key, each in value.items())]
        elif isinstance(value, list):
            words += [word for each in value for word in (f"--{flag}", each)]
        elif value is not None:
            words += [f"--{flag}", *map(str, value if isinstance(value, tuple) else [value])]
    return shlex.join(["cfnumba", *words])


def reader_flags(reading: Mapping[str, Any] | None) -> dict[str, Any]:
    """Options of `read_ratings` under their names on the command line."""
    columns = ("user", "item", "rating", "time", "weight")
    return {name + "_column" * (name in columns): v for name, v in (reading or {}).items()}


def feature_flags(features: Mapping[str, Any], place: Callable[[Any], Any]) -> dict[str, Any]:
    """The flags for item_features and user_features. `place` words the path of each file."""
    flags = {}
    for key, given in features.items():
        options = dict(as_table(given))
        flags[key] = place(options.pop("source", None))
        flags[f"{key}_option"] = [
            f"{name}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"
            for name, value in options.items()
        ]
    return flags


def portable(place: Any) -> str | None:
    """A path from the working folder or, if it leads outside that, only the name at its end."""
    if not isinstance(place, str | os.PathLike):
        return None
    path, here = Path(os.path.abspath(Path(place).expanduser())), Path.cwd()  # noqa: PTH100
    inside = path.is_relative_to(here) and here != here.parent
    return path.relative_to(here).as_posix() if inside else path.name


def require_extra(extra: str, package: str, purpose: str) -> None:
    if find_spec(package) is None:
        raise CfnumbaError(
            f"{purpose} needs the package {package}, from cfnumba's extra {extra!r}. "
            f'In a clone of cfnumba, run: pip install ".[{extra}]"'
        )
