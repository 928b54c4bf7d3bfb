"""The features that are given to `fit`, and the checks that they belong there."""

from dataclasses import replace
from typing import Any

import numpy as np

from cfnumba.arrays import UNKNOWN
from cfnumba.data.columns.kinds import is_id_name
from cfnumba.data.columns.names import listing, role_of
from cfnumba.data.features import Features, ids_in
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary, id_text
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.files.tables.features import read_features
from cfnumba.models.core.coded import CodedModel

_OTHER = {"item": "user", "user": "item"}
_TOO_MANY_FOR_CHANCE, _MOST_BY_CHANCE = 100, 0.9


def refuse_unused(model: CodedModel, *features: Any) -> None:
    if not model.uses_features and any(each is not None for each in features):
        raise ParameterError(
            f"{type(model).__name__} can't use features. Leave them out, or use a model that "
            "can, such as BayesianSVDpp, Blend or Recommender."
        )


def add_features(feedback: Feedback, **sides: Any) -> Feedback:
    """With the features of each side, "item" or "user", that has any."""
    rated = {"item": feedback.items, "user": feedback.users}
    for side, given in sides.items():
        if given is None:
            continue
        features = read_features(given)
        _check_ids(features, side, rated[side], rated[_OTHER[side]])
        features = replace(features, ids=typed_like(features.ids, rated[side]))
        feedback = feedback.with_features(side, features)
        if not getattr(feedback, f"{side}_features").names:
            raise DataError(
                f"The {side} features have no column that {side}s could be compared by "
                f"({listing(list(features.cells))}). Add one, or name one with tags= in "
                "read_features."
            )
    return feedback


def typed_like(ids: Vocabulary, known: Vocabulary) -> Vocabulary:
    """In the type of the known ids, so that a list never mixes 7 with "8"."""
    labels = ids.labels
    if labels.dtype != object and isinstance(known.labels[0], str):
        labels = np.array(list(map(id_text, labels.tolist())), dtype=object)
    elif labels.dtype == np.float64 and known.labels.dtype == np.int64 and not any(labels % 1):
        labels = labels.astype(np.int64)
    return Vocabulary(labels)


def _check_ids(features: Features, side: str, own: Vocabulary, others: Vocabulary) -> None:
    """Refuse features of something else. Numbered ids overlap, so a match is not enough."""
    ids, name, other = features.ids, features.id_column, _OTHER[side]
    overlap, swapped = _overlap(ids, own), _overlap(ids, others)
    start = f"The ids of the {side} features, from the column {quoted(name)},"
    is_plain = swapped > _MOST_BY_CHANCE and len(ids) >= _TOO_MANY_FOR_CHANCE
    seems_so = role_of(name) == other or (is_plain and role_of(name) != side)
    if swapped > overlap and (overlap == 0 or (seems_so and not features.is_id_chosen)):
        raise DataError(
            f"{start} fit the ratings' {other}s better than their {side}s. Give these as "
            f"{other}_features= (--{other}-features)."
            + f" If they do describe {side}s, say id={name!r} in read_features."
            * (overlap > 0)
        )
    if overlap == 0 or (overlap < 0.5 and not features.is_id_chosen):
        for rival, cells in features.cells.items():
            is_rival = overlap == 0 or is_id_name(rival)
            if is_rival and _overlap(ids_in(cells)[0], own) > (0.5 + overlap) * (overlap > 0):
                raise DataError(
                    f"{start} fit the ratings' {side}s worse than those in {quoted(rival)}. "
                    "Choose the column with id= in read_features, or name it 'id'."
                )
    if overlap == 0:
        ours, theirs = _written_otherwise(ids, own) or (ids.labels[0], own.labels[0])
        raise DataError(
            f"{start} match none of the ratings' {side}s: they are like {quoted(ours)}, and those "
            f"like {quoted(theirs)}. Write both alike, or set id= in read_features."
        )
    tell_if_written_otherwise(start, ids, own, side)


def tell_if_written_otherwise(start: str, ids: Vocabulary, own: Vocabulary, side: str) -> None:
    if alike := _written_otherwise(ids, own):
        notify(
            f"{start} include {quoted(alike[0])}, where the ratings have {quoted(alike[1])}. These "
            f"count as two {side}s. If they are one, write all ids alike."
        )


def _overlap(first: Vocabulary, second: Vocabulary) -> float:
    """The share of all their ids that both have."""
    n_shared = int(np.count_nonzero(first.find(second) != UNKNOWN))
    return n_shared / (len(first) + len(second) - n_shared)


def _written_otherwise(ids: Vocabulary, own: Vocabulary) -> tuple[Any, Any] | None:
    """Two unmatched ids that differ only in capitals, spaces or leading zeros."""
    if ids.labels.dtype != object and own.labels.dtype != object:
        return None

    def loosely(labels: Any) -> dict[str, Any]:
        return {"".join(id_text(each).casefold().split()).lstrip("0"): each for each in labels}

    ours = loosely(ids.labels[own.find(ids) == UNKNOWN])
    theirs = loosely(own.labels[ids.find(own) == UNKNOWN])
    return next(((ours[key], theirs[key]) for key in ours if key in theirs), None)
