"""A study's data, cut into the training and test sets that its experiment asks for."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cfnumba.data import splits
from cfnumba.data.features import Features
from cfnumba.data.feedback import Feedback
from cfnumba.data.filters import filter_ratings
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.data.synthetic import make_ratings
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.files.datasets import load_folds, read_folds
from cfnumba.models.core.given_features import add_features
from cfnumba.models.core.model import Model
from cfnumba.models.core.scoring import (
    SeenTestError,
    UnsoundTestError,
    check_test_set,
)
from cfnumba.progress import stage
from cfnumba.runner.plan.experiment import DataTable, Experiment, SplitTable
from cfnumba.runner.plan.own_code import digest, ratings_hash
from cfnumba.runner.plan.sources import (
    SYNTHETIC,
    Source,
    check_options,
    describe_features,
    load_features,
    load_source,
)
from cfnumba.runner.store.records import PROBE_SPLIT, DataSummary

Parts = tuple[Ratings, ...]
"""The training rows, any newcomers' known rows, and the test rows."""


class Fold(NamedTuple):
    number: int
    train: Ratings
    test: Ratings
    kind: str = "random"
    implicit: Ratings | None = None
    """The held-out pairs, if they are to join N(u)."""
    known: Ratings | None = None
    """The rows by which the test users are folded in, if they are newcomers."""
    validation: Ratings | None = None
    features: Mapping[str, Any] = {}
    """As keywords for `fit`."""

    def seen_by(self, uses_features: bool) -> "Fold":
        return self if uses_features else self._replace(features={})

    def fit(self, model: Model, **watching: Any) -> Model:
        return model.fit(self.train, implicit=self.implicit, **self.features, **watching)

    def for_validation(self, seed: int = 0) -> "Fold":
        """A fold on which to choose: the validation file, or a tenth of the training part."""
        if self.validation:
            train, held = self.train, self.validation
        elif self.kind == "time":
            train, held = splits.time_split(self.train, 0.1)
        elif self.kind == "new-items":
            train, held = splits.item_split(self.train, 0.1, seed)
        else:
            train, held = splits.random_split(self.train, 0.1, seed)
        implicit = self.implicit and _pairs_of(held)
        return Fold(self.number, train, held, self.kind, implicit, features=self.features)


class Folds:
    """All that a worker needs of the data. Of k folds, only the one in use is ever made."""

    def __init__(self, experiment: Experiment) -> None:
        """Load, filter, split and check. Of a single split, the whole is let go once it is cut."""
        data, split, tables = experiment.data, experiment.split, experiment.features
        self.features = {key: load_features(**dict(table)) for key, table in tables.items()}
        self.features_described = "; ".join(
            _describe(key, tables[key].source, each) for key, each in self.features.items()
        )
        source = _load(data)
        kind = split.kind or _usual_kind(source, split)
        if data.min_user_ratings or data.min_item_ratings:
            if kind == "standard":
                raise ParameterError("A standard split can't be filtered. Choose another kind.")
            kept = filter_ratings(source.ratings, data.min_user_ratings, data.min_item_ratings)
            source = source._replace(ratings=kept)
        counts = {n: getattr(source.ratings, n) for n in DataSummary.model_fields.keys() - {"name"}}
        self.summary = DataSummary(name=source.name, **counts)
        self.kind, self.held_out_implicit = kind, split.held_out_implicit
        # Only with the Probe split, where it is no second copy.
        self.netflix = source.netflix if kind == "standard" else None
        self.qualifying = self.netflix.qualifying if self.netflix else None

        self._parts: Callable[[], Iterable[Parts]]
        if kind == "k-fold":
            self._parts = partial(splits.k_fold_split, source.ratings, split.n_folds, split.seed)
            self.count, self.description = (
                split.n_folds,
                f"{split.n_folds} random folds, seed {split.seed}",
            )
            hashes = [ratings_hash(source.ratings), self.description]
        else:
            with stage("Splitting"):
                made, self.description = _split(source, kind, split, data)
            self._parts, self.count = partial(list, made), len(made)
            hashes = [ratings_hash(part) for parts in made for part in parts]
        self.validation = None
        if split.validation is not None:
            self.validation, name = _load_held_out(split.validation, source, data)
            self.description += f", validated on {name}"
        hashes += [ratings_hash(part) for part in (self.qualifying, self.validation) if part]
        self.hash = digest(hashes, split.held_out_implicit)
        self.hash_with_features = digest(self.hash, {k: f.digest for k, f in self.features.items()})

        parts = next(iter(self._parts()))
        train, test = parts[0], parts[-1]
        cold, seen = split.allow_cold, split.allow_seen
        with stage("Checking the split"):
            sides = {key.partition("_")[0]: each for key, each in self.features.items()}
            known = add_features(Feedback.from_ratings(train), **sides)
            if self.validation:
                _overlap(known, self.validation, ("training", "validation"), cold, seen)
                validated = Feedback.from_ratings(self.validation)
                _overlap(validated, test, ("validation", "test"), True, seen)
            cold |= kind in ("new-users", "new-items")
            self.n_seen = _overlap(known, test, ("training", "test"), cold, seen)
            """How many of the first fold's test pairs are in its training set too."""

    def __iter__(self) -> Iterator[Fold]:
        return map(self._fold, range(1, self.count + 1), self._parts())

    def _fold(self, number: int, parts: Parts) -> Fold:
        train, *known, test = parts
        implicit = _pairs_of(test, self.qualifying) if self.held_out_implicit else None
        newcomers = known[0] if known else None
        return Fold(
            number, train, test, self.kind, implicit, newcomers, self.validation, self.features
        )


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
    if n_seen:
        notify(f"{n_seen:,} of the {len(held):,} {names[1]} pairs are in the {names[0]} data too.")
    return n_seen


def _describe(key: str, source: object, features: Features) -> str:
    name = Path(source).name if isinstance(source, str | os.PathLike) else "a table in memory"
    side = key.partition("_")[0]
    return f"{describe_features(features)} of {len(features.ids):,} {side}s, from {name}"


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


def _usual_kind(source: Source, split: SplitTable) -> str:
    if split.test is not None:
        return "file"
    comes_split = source.test_file or (source.netflix and source.netflix.probe)
    return "standard" if comes_split and "test_size" not in split.model_fields_set else "random"


def _split(
    source: Source, kind: str, split: SplitTable, data: DataTable
) -> tuple[list[Parts], str]:
    ratings, size, seed = source.ratings, split.test_size, split.seed
    share = f"{100 * size:g}%"
    if kind == "random":
        return [splits.random_split(ratings, size, seed)], f"a random {share} held out, seed {seed}"
    if kind == "user":
        words = f"a random {share} of each user's rows held out, seed {seed}"
        return [splits.user_split(ratings, size, seed)], words
    if kind == "new-users":
        words = f"{share} of the users held out and folded in by {split.n_known or '80%'} of their"
        made = splits.new_user_split(ratings, size, seed, split.n_known)
        return [made], f"{words} rows, seed {seed}"
    if kind == "new-items":
        words = f"{share} of the items held out whole, seed {seed}"
        return [splits.item_split(ratings, size, seed)], words
    if kind == "time":
        return [splits.time_split(ratings, size)], f"the latest {share} held out"
    if kind == "last-n":
        return [splits.last_n_split(ratings, split.n)], f"each user's last {split.n} held out"
    if kind == "file" or source.test_file:
        test, name = _load_held_out(
            split.test if kind == "file" else source.test_file, source, data
        )
        return [(ratings, test)], f"tested on {name}"
    if source.netflix and source.netflix.probe:
        return [(source.netflix.train, source.netflix.probe)], PROBE_SPLIT
    if source.name == "ml-100k" or (source.file and source.file.name == "u.data"):
        folds = read_folds(source.file.parent) if source.file else load_folds()
        return list(folds), "the five standard folds, u1 to u5"
    raise DataError(
        f"{source.name} has no standard split. Only ML-100K has one, Netflix with its probe.txt, "
        'and a folder with train.txt and test.txt. Use kind = "random" or "k-fold" under [split].'
    )
