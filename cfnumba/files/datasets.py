"""Data sets by name: MovieLens, from a copy on disk or else downloaded, and the generated set."""

import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cfnumba.data.ratings import Ratings
from cfnumba.data.splits import Split
from cfnumba.data.synthetic import make_ratings
from cfnumba.errors import DataError, ParameterError
from cfnumba.files.folders import fill_atomically, user_cache
from cfnumba.files.tables.ratings import read_ratings
from cfnumba.progress import stage

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens/"


class Download(NamedTuple):
    checksum: str
    folder: str
    ratings: str


MOVIELENS = {
    "ml-100k": Download(
        "sha256:50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
        "ml-100k",
        "u.data",
    ),
    "ml-1m": Download(
        "sha256:a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
        "ml-1m",
        "ratings.dat",
    ),
    "ml-10m": Download("md5:ce571fd55effeba0271552578f2648bd", "ml-10M100K", "ratings.dat"),
    "ml-20m": Download(
        "sha256:96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
        "ml-20m",
        "ratings.csv",
    ),
    "ml-25m": Download(
        "sha256:8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
        "ml-25m",
        "ratings.csv",
    ),
    "ml-32m": Download("md5:d472be332d4daa821edc399621853b57", "ml-32m", "ratings.csv"),
    "ml-latest-small": Download(
        "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
        "ml-latest-small",
        "ratings.csv",
    ),
}
DATASETS = ("synthetic", *MOVIELENS)
_FOLDS = [(f"u{number}.base", f"u{number}.test") for number in range(1, 6)]


def load_dataset(name: str) -> Ratings:
    """A data set by one of the names in `DATASETS`.

    MovieLens is looked for in the folder `CFNUMBA_DATA`, then in the user's cache, and otherwise
    downloaded and verified.

    Parameters
    ----------
    name : str
        "synthetic", "ml-100k", "ml-1m", "ml-10m", "ml-20m", "ml-25m", "ml-32m" or
        "ml-latest-small".

    Examples
    --------
    >>> cf.load_dataset("synthetic").synthetic
    True
    """
    if name not in DATASETS:
        raise ParameterError(
            f"There is no data set {name!r}. The names are: {', '.join(DATASETS)}. "
            "For a file, use read_ratings."
        )
    return make_ratings() if name == "synthetic" else _read(dataset_file(name))


def dataset_file(name: str) -> Path:
    """The ratings file of one of `MOVIELENS`."""
    file = MOVIELENS[name].ratings
    return _folder_with(name, [file]) / file


def load_folds(name: str = "ml-100k") -> list[Split]:
    """The five pairs of training and test sets, u1 to u5, that come with ML-100K.

    Parameters
    ----------
    name : str
        The data set. Only "ml-100k" has standard folds.

    Examples
    --------
    >>> train, test = cf.load_folds("ml-100k")[0]  # doctest: +SKIP
    """
    if name != "ml-100k":
        raise ParameterError(f"Only 'ml-100k' has standard folds, not {name!r}. Use k_fold_split.")
    return read_folds(_folder_with(name, list(chain(*_FOLDS))))


def read_folds(folder: Path) -> list[Split]:
    """The folds u1 to u5 in a folder laid out as ML-100K's."""
    for file in chain(*_FOLDS):
        if not (folder / file).is_file():
            raise DataError(f"{folder} has no {file}. Give the folder of ML-100K, with its folds.")
    return [(_read(folder / train), _read(folder / test)) for train, test in _FOLDS]


def _read(file: Path) -> Ratings:
    """The order of MovieLens's columns is known, so it needs no notice."""
    return read_ratings(file, user=0, item=1, rating=2, time=3)


def _folder_with(name: str, files: list[str]) -> Path:
    """A copy of the data set that holds these files, downloaded if there is none."""
    chosen = os.environ.get("CFNUMBA_DATA")
    homes = [Path(chosen).expanduser(), user_cache()] if chosen else [user_cache()]
    copies = [home / MOVIELENS[name].folder for home in homes]

    def holds_files(copy: Path) -> bool:
        return all(os.access(copy / file, os.F_OK) for file in files)

    if not any(map(holds_files, copies)):
        url = f"{MOVIELENS_URL}{name}.zip"
        try:
            _download(url, MOVIELENS[name].checksum, _vacant(copies))
        except (OSError, ValueError) as error:
            # Another process may have finished the same download first.
            if not any(map(holds_files, copies)):
                raise DataError(
                    f"Could not download {name}: {error}\nGet {url} by hand and unpack it in "
                    f"{homes[0]}, so that there is a file {copies[0] / files[0]}. "
                    "To keep it in another folder, set CFNUMBA_DATA to that folder."
                ) from error
    return next(filter(holds_files, copies))


def _vacant(copies: list[Path]) -> Path:
    """The first place that can be written to, and where no files of the user's are in the way."""
    for copy in copies:
        nearest = next(parent for parent in copy.absolute().parents if os.access(parent, os.F_OK))
        if os.access(nearest, os.W_OK) and not any(copy.glob("*")):
            return copy
    raise OSError(f"{copies[-1]} is read-only, or holds an incomplete copy.")


def _download(url: str, checksum: str, folder: Path) -> None:
    import pooch  # Slow to import, and needed only once.

    with fill_atomically(folder) as draft, stage(f"Downloading {folder.name}", 1) as advance:
        downloader = pooch.HTTPDownloader(progressbar=_Bar(advance), chunk_size=1 << 16, timeout=30)
        archive = pooch.retrieve(url, checksum, "download.zip", draft.parent, downloader=downloader)
        with zipfile.ZipFile(archive) as members:
            members.extractall(draft.parent)  # It strips ".." and roots from names.


@dataclass
class _Bar:
    """What pooch expects of a progress bar."""

    advance: Callable[[float], None]
    total: int = 0

    def update(self, n_bytes: int) -> None:
        self.advance(n_bytes / self.total if self.total else 0)

    def reset(self) -> None:
        pass

    def close(self) -> None:
        pass
