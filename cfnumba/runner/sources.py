"""From DATA, as a command or an experiment gives it, to ratings and features."""

import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cfnumba.checks import check_names
from cfnumba.data.features import Features
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.errors import DataError, ParameterError
from cfnumba.files.datasets import DATASETS, MOVIELENS, load_dataset
from cfnumba.files.netflix import NetflixData, is_netflix, load_netflix
from cfnumba.files.tables.features import read_features
from cfnumba.files.tables.ratings import read_ratings

SYNTHETIC = "synthetic"

_TRAIN, _TEST = "train.txt", "test.txt"
_MOST_NAMED = 20


class Source(NamedTuple):
    ratings: Ratings
    """Of Netflix, the training set without Probe."""
    name: str
    """Fit to be stored and shown: it never holds a folder's path."""
    file: Path | None = None
    netflix: NetflixData | None = None
    test_file: Path | None = None
    """Of a folder that comes split, whose training part is `ratings`."""


def load_source(data: Any = None, **reading: Any) -> Source:
    """Load a file, a data set's folder, a Netflix download, a named data set or ratings in memory.

    None is the generated data. `reading` holds options for `read_ratings`.
    """
    check_options(read_ratings, reading)
    data = SYNTHETIC if data is None else data
    if not isinstance(data, str | os.PathLike):
        source = Source(as_ratings(data), "ratings in memory")
    elif is_netflix(path := Path(data).expanduser()):
        netflix = load_netflix(path)
        source = Source(netflix.train, path.resolve().name, netflix=netflix)
    elif file := _ratings_file(path):
        test = path / _TEST if file == path / _TRAIN and (path / _TEST).is_file() else None
        return Source(read_ratings(file, **reading), _name_of(file), file, test_file=test)
    elif str(data) in DATASETS:
        source = Source(load_dataset(str(data)), str(data))
    else:
        problem = "holds no ratings that cfnumba knows" if path.is_dir() else "does not exist"
        raise DataError(
            f"{data} {problem}. Give a ratings file, a Netflix download, or the name of a "
            f"data set: {', '.join(DATASETS)}."
        )
    if reading:
        raise ParameterError(
            f"{source.name} is not read as a file of ratings, so it takes no reading options. "
            f"Leave out: {', '.join(reading)}."
        )
    return source


def load_features(source: Any, **reading: Any) -> Features:
    check_options(read_features, reading)
    return read_features(source, **reading)


def describe_features(features: Features) -> str:
    """The columns that are used, and how each is read."""
    groups = []
    for kind in dict.fromkeys(each.kind for each in features.readings):
        names = [each.column for each in features.readings if each.kind == kind]
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        groups.append(f"{' + '.join(names[:_MOST_NAMED])}{more} ({kind})")
    return ", ".join(groups)


def check_options(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    takes = inspect.signature(function).parameters.keys() - {"path", "source"}
    check_names(function.__name__, options, takes)


def found_from(folder: Path, data: Any) -> Any:
    """DATA as an experiment file in `folder` means it: a relative path starts there."""
    if not isinstance(data, str | os.PathLike):
        return data
    path = folder / Path(data).expanduser()
    return data if data in DATASETS and not _ratings_file(path) else path


def _ratings_file(path: Path) -> Path | None:
    """The file itself or, of a folder, the one with a known name or else its only one."""
    if not path.is_dir():
        return path if path.exists() else None
    inside = [*(path / archive.ratings for archive in MOVIELENS.values()), path / _TRAIN]
    if known := next(filter(Path.is_file, inside), None):
        return known
    entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
    return entries[0] if len(entries) == 1 and entries[0].is_file() else None


def _name_of(file: Path) -> str:
    """Many sets call their file ratings.dat or train.txt, so these are named with their folder."""
    folder = file.resolve().parent.name
    known = any((folder, file.name) == (each.folder, each.ratings) for each in MOVIELENS.values())
    return f"{folder}/{file.name}" if known or file.name in ("ratings.dat", _TRAIN) else file.name
