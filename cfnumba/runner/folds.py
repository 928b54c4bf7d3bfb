"""A study's data, cut into the training and test sets that its experiment asks for."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cfnumba.data import splits
from cfnumba.data.features import Features
from cfnumba.data.feedback import Feedback
from cfnumba.data.filters import filter_ratings
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.data.synthetic import make_ratings
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.files.datasets import load_folds, read_folds
from cfnumba.files.tables.matching import add_features
from cfnumba.models.core.held_out import (
    SeenTestError,
    UnsoundTestError,
    check_test_set,
)
from cfnumba.models.core.model import Model
from cfnumba.progress import batches, stage
from cfnumba.runner.experiment import DataTable, Experiment, SplitTable
from cfnumba.runner.own_code import digest
from cfnumba.runner.records import PROBE_SPLIT, DataSummary
from cfnumba.runner.sources import (
    SYNTHETIC,
    Source,
    check_options,
    describe_features,
    load_features,
    load_source,
)

_STRETCH = 1 << 24

Parts = tuple[Ratings, ...]
"""The training rows, any newcomers' known rows, and the test rows."""


class Fold(NamedTuple):
    number: int
    train: Ratings
    test: Ratings
    split: SplitTable = SplitTable(kind="random")
    implicit: Ratings | None = None
    """The held-out pairs, if they are to join N(u)."""
    known: Ratings | None = None
    """The rows by which the test users are folded in, if they are newcomers."""
    validation: Ratings | None = None
    features: Mapping[str, Any] = {}
    """As keywords for `fit`."""

    def seen_by(self, uses_features: bool) -> "Fold":
        return self if uses_features else self._replace(features={})

    def sampled(self, n_rows: int) -> "Fold":
        """With so many of the training rows. With one seed, each size holds the smaller ones."""
        if n_rows >= len(self.train):
            return self
        lots = np.random.default_rng([self.split.seed, 1]).permutation(len(self.train))
        return self._replace(train=self.train[lots < n_rows])

    def fit(self, model: Model, **watching: Any) -> Model:
        return model.fit(self.train, implicit=self.implicit, **self.features, **watching)

    def for_validation(self, seed: int = 0) -> "Fold":
        """A fold on which to choose: the validation file, or the training part split once more."""
        if self.validation:
            parts: Parts = self.train, self.validation
        else:
            again = {"kind": self._kind_of_cut(), "test_size": 0.1, "at": None, "seed": seed}
            parts, _ = _cut(self.train, self.split.model_copy(update=again))
        train, *known, held = parts
        implicit, newcomers = self.implicit and _pairs_of(held), known[0] if known else None
        return Fold(self.number, train, held, self.split, implicit, newcomers, None, self.features)

    def _kind_of_cut(self) -> str | None:
        """The study's own kind or, if its test set was given, the one that could have made it."""
        if self.split.kind not in ("k-fold", "file", "standard"):
            return self.split.kind
        if not (self.train.why_no_time() or self.test.why_no_time()):
            before, after = self.train.seconds(), self.test.seconds()
            if after.min() >= before.max():
                return "time"
            latest = np.full(self.train.n_users + 1, -np.inf)
            np.fmax.at(latest, self.train.user_codes, before)
            own_latest = latest[self.train.users.find(self.test.users)[self.test.user_codes]]
            if (after >= own_latest).all() and not np.isnan(before).any():
                return "last-n"
        return "random"


def cut_data(experiment: Experiment) -> list["Folds"]:
    """Load and filter each data set, and make and check each split of it."""
    features = {key: load_features(**dict(table)) for key, table in experiment.features.items()}
    cuts, names = [], Counter[str]()
    for data in experiment.data:
        source = _load(data)
        names[source.name] += 1
        if names[source.name] > 1:
            source = source._replace(name=f"{source.name} ({names[source.name]})")
        if data.min_user_ratings or data.min_item_ratings:
            if any(_kind(source, split) == "standard" for split in experiment.split):
                raise ParameterError("A standard split can't be filtered. Choose another kind.")
            kept = filter_ratings(source.ratings, data.min_user_ratings, data.min_item_ratings)
            source = source._replace(ratings=kept)
        is_only = len(experiment.split) == 1
        cuts += [Folds(source, data, split, features, is_only) for split in experiment.split]
    return cuts


class Folds:
    """One split of one data set, with all that a worker needs of it.

    Of k folds or several splits, only the one in use is ever made. Where there `is_only` one, the
    whole is let go once it is cut.
    """

    def __init__(
        self,
        source: Source,
        data: DataTable,
        split: SplitTable,
        features: dict[str, Features],
        is_only: bool,
    ) -> None:
        kind, self.features = _kind(source, split), features
        self.split = split = split.model_copy(update={"kind": kind})
        counts = {n: getattr(source.ratings, n) for n in DataSummary.model_fields.keys() - {"name"}}
        self.summary = DataSummary(name=source.name, **counts)
        # Only with the Probe split, where it is no second copy.
        self.netflix = source.netflix if kind == "standard" else None
        self.qualifying = self.netflix.qualifying if self.netflix else None

        self._parts: Callable[[], Iterable[Parts]]
        if kind == "k-fold":
            self._parts = partial(splits.k_fold_split, source.ratings, split.n_folds, split.seed)
            self.count, self.description = split.n_folds, f"{split.n_folds} random folds"
            hashes = [ratings_hash(source.ratings), f"{self.description}, seed {split.seed}"]
            first: Parts = next(iter(self._parts()))
        else:
            with stage("Splitting"):
                made, self.description = _split(source, split, data)
            is_kept = is_only or kind in ("file", "standard")
            self._parts = partial(list, made) if is_kept else partial(_again, source.ratings, split)
            self.count, first = len(made), made[0]
            hashes = [ratings_hash(part) for parts in made for part in parts]
        if split.train_size < 1:
            self.description += f", trained on {100 * split.train_size:g}% of the rest"
            hashes.append(f"{split.train_size}, seed {split.seed}")
        self.validation = None
        if split.validation is not None:
            self.validation, name = _load_held_out(split.validation, source, data)
            self.description += f", validated on {name}"
        hashes += [ratings_hash(part) for part in (self.qualifying, self.validation) if part]
        self.hash = digest(hashes, split.held_out_implicit)
        self.hash_with_features = digest(self.hash, {k: f.digest for k, f in self.features.items()})
        with stage("Checking the split"):
            self.n_seen = self._check(first[0], first[-1])
            """How many of the first fold's test pairs are in its training set too."""

    def _check(self, train: Ratings, test: Ratings) -> int:
        cold, seen = self.split.allow_cold, self.split.allow_seen
        sides = {key.partition("_")[0]: each for key, each in self.features.items()}
        known = add_features(Feedback.from_ratings(train), from_matrix=train.from_matrix, **sides)
        if self.validation:
            _overlap(known, self.validation, ("training", "validation"), cold, seen)
            validated = Feedback.from_ratings(self.validation)
            _overlap(validated, test, ("validation", "test"), True, seen)
        cold |= self.split.kind in ("new-users", "new-items")
        return _overlap(known, test, ("training", "test"), cold, seen)

    def __iter__(self) -> Iterator[Fold]:
        return map(self._fold, range(1, self.count + 1), self._parts())

    def _fold(self, number: int, parts: Parts) -> Fold:
        (train, *known, test), split = parts, self.split
        if self.netflix:
            split = split.model_copy(update={"kind": "probe"})
        implicit = _pairs_of(test, self.qualifying) if split.held_out_implicit else None
        newcomers = known[0] if known else None
        fold = Fold(number, train, test, split, implicit, newcomers, self.validation, self.features)
        return fold.sampled(max(round(split.train_size * len(train)), 1))


def ratings_hash(ratings: Ratings) -> str:
    ids = [list(map(str, side.labels.tolist())) for side in (ratings.users, ratings.items)]
    traits = repr(ratings.scale), repr(ratings.event_weights), ratings.duplicates, ratings.split
    hashed = hashlib.sha256(digest(ids, traits).encode())
    for column in (*ratings.pairs(), *(ratings.events or ())):
        if isinstance(column, np.ndarray):
            for part in batches("Hashing the data", len(column), _STRETCH):
                hashed.update(np.ascontiguousarray(column[part]).data)
        hashed.update(b"|")
    return digest(hashed.hexdigest())


def _pairs_of(*parts: Ratings | None) -> Ratings:
    pairs = pd.concat([part.to_frame()[["user", "item"]] for part in parts if part])
    return as_ratings(pairs, duplicates="keep")


def _overlap(
    known: Feedback, held: Ratings, names: tuple[str, str], allow_cold: bool, allow_seen: bool
) -> int:
    """Refuse a held-out set whose scores would mislead, and count its pairs that are not new."""
    try:
        n_seen = check_test_set(known, held, allow_cold=allow_cold, allow_seen=allow_seen).n_seen
        if n_seen >= (held.n_ratings or len(held)) and not allow_seen:
            raise SeenTestError("They hold the same pairs, so the score would mislead.")
    except UnsoundTestError as error:
        key = "allow_seen" if isinstance(error, SeenTestError) else "allow_cold"
        raise DataError(
            f"{' and '.join(names).capitalize()} sets: {error.finding} To go on all the same, give "
            f"compare --{key.replace('_', '-')}, or an experiment {key} = true under [split]."
        ) from None
    if n_seen and held.n_ratings:  # In a log, people come back.
        notify(f"{n_seen:,} of the {len(held):,} {names[1]} pairs are in the {names[0]} data too.")
    return n_seen


def describe_given_features(experiment: Experiment, features: dict[str, Features]) -> str:
    parts = []
    for key, each in features.items():
        source, side = experiment.features[key].source, key.partition("_")[0]
        name = Path(source).name if isinstance(source, str | os.PathLike) else "a table in memory"
        parts.append(f"{describe_features(each)} of {len(each.ids):,} {side}s, from {name}")
    return "; ".join(parts)


def _load(data: DataTable) -> Source:
    if not data.generator:
        return load_source(data.source, **data.reading)
    if data.reader or not (data.source is None or str(data.source) == SYNTHETIC):
        raise ParameterError("data.generator makes the data. Leave out source and reader, or it.")
    check_options(make_ratings, data.generator)
    return Source(make_ratings(**data.generator), SYNTHETIC)


def _load_held_out(place: object, source: Source, data: DataTable) -> tuple[Ratings, str]:
    held = load_source(place, **data.reading)
    if source.ratings.n_ratings and not held.ratings.n_ratings:
        raise DataError(f"{held.name} has no rating values to score against. Add a column.")
    return held.ratings, held.name


def _kind(source: Source, split: SplitTable) -> str:
    if split.kind == "probe" and source.netflix and source.netflix.probe:
        return "standard"
    if split.kind or split.test is not None:
        return split.kind or "file"
    comes_split = source.test_file or (source.netflix and source.netflix.probe)
    return "standard" if comes_split and "test_size" not in split.model_fields_set else "random"


def _cut(ratings: Ratings, split: SplitTable) -> tuple[Parts, str]:
    """One of the library's splits, and the words for it."""
    size, seed, share = split.test_size, split.seed, f"{100 * split.test_size:g}%"
    match split.kind:
        case "user":
            words = f"a random {share} of each user's rows held out"
            return splits.user_split(ratings, size, seed), words
        case "new-users":
            known = f"{split.n_known or '80%'} of their rows"
            words = f"{share} of the users held out and folded in by {known}"
            return splits.new_user_split(ratings, size, seed, split.n_known), words
        case "new-items":
            return splits.item_split(ratings, size, seed), f"{share} of the items held out whole"
        case "time" if split.at is not None:
            at = split.at.isoformat() if isinstance(split.at, date) else split.at
            return splits.time_split(ratings, at=at), f"everything from {at} on held out"
        case "time":
            return splits.time_split(ratings, size), f"the latest {share} held out"
        case "probe":
            words = "a third of each user's last nine ratings held out, as in Netflix's Probe"
            return splits.probe_split(ratings), words
        case "last-n":
            return splits.last_n_split(ratings, split.n), f"each user's last {split.n} held out"
    return splits.random_split(ratings, size, seed), f"a random {share} held out"


def _again(ratings: Ratings, split: SplitTable) -> list[Parts]:
    return [_cut(ratings, split)[0]]


def _split(source: Source, split: SplitTable, data: DataTable) -> tuple[list[Parts], str]:
    ratings, kind = source.ratings, split.kind
    if kind not in ("file", "standard"):
        parts, words = _cut(ratings, split)
        return [parts], words
    if kind == "file" or source.test_file:
        test, name = _load_held_out(
            split.test if kind == "file" else source.test_file, source, data
        )
        return [(ratings, test)], f"tested on {name}"
    if source.netflix and source.netflix.probe:
        return [(source.netflix.train, source.netflix.probe)], PROBE_SPLIT
    if source.name.split()[0] == "ml-100k" or (source.file and source.file.name == "u.data"):
        folds = read_folds(source.file.parent) if source.file else load_folds()
        return list(folds), "the five standard folds, u1 to u5"
    raise DataError(
        f"{source.name} has no standard split. Only ML-100K has one, Netflix with its probe.txt, "
        'and a folder with train.txt and test.txt. Use kind = "random" or "k-fold" under [split].'
    )
