"""A study's data, cut into the training and test sets that its experiment asks for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pandas as pd

from cfnumba.data import splits
from cfnumba.data.feedback import Pairs
from cfnumba.data.filters import filter_ratings
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.data.splits import Split
from cfnumba.errors import DataError, ParameterError
from cfnumba.files.datasets import load_folds, read_folds
from cfnumba.files.netflix import NetflixData
from cfnumba.models.core.scoring import refuse_if_cold
from cfnumba.progress import stage
from cfnumba.runner.plan.experiment import DataTable, SplitTable
from cfnumba.runner.plan.fingerprints import digest, ratings_hash
from cfnumba.runner.plan.sources import SYNTHETIC, Source, generate_source, load_source
from cfnumba.runner.store.records import DataSummary


class Fold(NamedTuple):
    number: int
    train: Ratings
    test: Ratings
    implicit: Ratings | None
    """The held-out pairs, if they are to join N(u)."""
    cold: bool
    """Whether so much of the test set is new that it is scored only because the user insists."""


@dataclass(frozen=True)
class Folds:
    """All that a worker needs of the data. Of k folds, only the one in use is ever made."""

    summary: DataSummary
    description: str
    count: int
    hash: str
    make_splits: Callable[[], Iterable[Split]] = field(repr=False)
    netflix: NetflixData | None
    """Only with the Probe split, where it is no second copy."""
    held_out_implicit: bool
    allow_cold: bool

    @property
    def qualifying(self) -> Ratings | None:
        return self.netflix.qualifying if self.netflix else None

    def __iter__(self) -> Iterator[Fold]:
        return map(self._fold, range(1, self.count + 1), self.make_splits())

    def _fold(self, number: int, split: Split) -> Fold:
        train, test = split
        held_out = [test, self.qualifying] if self.qualifying else [test]
        implicit = _pairs_of(held_out) if self.held_out_implicit else None
        return Fold(number, train, test, implicit, self._is_cold(train, test))

    def _is_cold(self, train: Ratings, test: Ratings) -> bool:
        users, items = train.users.find(test.users), train.items.find(test.items)
        try:
            refuse_if_cold(Pairs(users[test.user_codes], items[test.item_codes]))
        except DataError as error:
            if self.allow_cold:
                return True
            finding = str(error).partition(" In scikit-learn")[0]
            raise DataError(
                f"{finding} To score them as they are, use an experiment file with "
                "allow_cold = true under [split]."
            ) from None
        return False


def _pairs_of(parts: list[Ratings]) -> Ratings:
    pairs = pd.concat([part.to_frame()[["user", "item"]] for part in parts])
    return as_ratings(pairs, duplicates="keep")


def load_study_data(data: DataTable, split: SplitTable) -> Folds:
    """Load, filter and split. Of a single split, the whole is let go once the parts exist."""
    source = _load(data)
    kind = split.kind or _usual_kind(source, split)
    if data.min_user_ratings or data.min_item_ratings:
        if kind == "standard":
            raise ParameterError("A standard split can't be filtered. Choose another kind.")
        kept = filter_ratings(source.ratings, data.min_user_ratings, data.min_item_ratings)
        source = source._replace(ratings=kept)
    make_splits: Callable[[], Iterable[Split]]
    if kind == "k-fold":
        make_splits = partial(splits.k_fold_split, source.ratings, split.n_folds, split.seed)
        count, description = split.n_folds, f"{split.n_folds} random folds, seed {split.seed}"
        hashes = [ratings_hash(source.ratings), description]
    else:
        with stage("Splitting"):
            made, description = _split(source, kind, split, data)
        make_splits, count = partial(list, made), len(made)
        hashes = [ratings_hash(part) for pair in made for part in pair]
    netflix = source.netflix if kind == "standard" else None
    if netflix and netflix.qualifying:
        hashes.append(ratings_hash(netflix.qualifying))
    return Folds(
        summary=_summarise(source),
        description=description,
        count=count,
        hash=digest(hashes, split.held_out_implicit),
        make_splits=make_splits,
        netflix=netflix,
        held_out_implicit=split.held_out_implicit,
        allow_cold=split.allow_cold,
    )


def _load(data: DataTable) -> Source:
    if not data.generator:
        return load_source(data.source, **_reading(data))
    if data.reader or not (data.source is None or str(data.source) == SYNTHETIC):
        raise ParameterError("data.generator makes the data. Leave out source and reader, or it.")
    return generate_source(data.generator)


def _reading(data: DataTable) -> dict[str, object]:
    """TOML has lists where the reader takes tuples."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in data.reader.items()}


def _usual_kind(source: Source, split: SplitTable) -> str:
    if split.test is not None:
        return "file"
    has_probe = source.netflix is not None and source.netflix.probe is not None
    return "standard" if has_probe and "test_size" not in split.model_fields_set else "random"


def _split(
    source: Source, kind: str, split: SplitTable, data: DataTable
) -> tuple[list[Split], str]:
    ratings, share = source.ratings, f"{100 * split.test_size:g}%"
    if kind == "random":
        made = splits.random_split(ratings, split.test_size, split.seed)
        return [made], f"a random {share} held out, seed {split.seed}"
    if kind == "time":
        return [splits.time_split(ratings, split.test_size)], f"the latest {share} held out"
    if kind == "last-n":
        return [splits.last_n_split(ratings, split.n)], f"each user's last {split.n} held out"
    if kind == "file":
        test = load_source(split.test, **_reading(data))
        if ratings.n_ratings and not test.ratings.n_ratings:
            raise DataError(f"{test.name} has no rating values to score against. Add a column.")
        return [(ratings, test.ratings)], f"tested on {test.name}"
    return _standard_split(source)


def _standard_split(source: Source) -> tuple[list[Split], str]:
    if source.netflix and source.netflix.probe:
        return [(source.netflix.train, source.netflix.probe)], "Probe held out"
    if source.name == "ml-100k" or (source.file and source.file.name == "u.data"):
        made = read_folds(source.file.parent) if source.file else load_folds()
        return made, "the five standard folds, u1 to u5"
    raise DataError(
        f"{source.name} has no standard split. Only ML-100K has one, and Netflix with its "
        'probe.txt. Use kind = "random" or "k-fold" under [split].'
    )


def _summarise(source: Source) -> DataSummary:
    counts = ("n_ratings", "n_implicit", "n_users", "n_items", "synthetic")
    return DataSummary(name=source.name, **{name: getattr(source.ratings, name) for name in counts})
