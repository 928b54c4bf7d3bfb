"""Matching features and added items to the ratings, or to a fit, that they are meant for."""

from dataclasses import replace
from typing import Any

import numpy as np

from cfnumba.arrays import UNKNOWN
from cfnumba.data.columns.feature_cells import Cells, guess_id_column, is_id_name, is_row_number
from cfnumba.data.columns.names import listing, plain_name, role_of
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.features import MATRIX_ROW, Choices, Features, doubts, identified, ids_in, unnamed
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary, id_text
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.features import load_features, read_features

_OTHER = {"item": "user", "user": "item"}
_TOO_MANY_FOR_CHANCE, _MOST_BY_CHANCE = 100, 0.9
_MOST_NAMED = 3
_FEW_IN_COMMON = 0.01


def add_features(feedback: Feedback, *, from_matrix: bool = False, **sides: Any) -> Feedback:
    """With the features of each side, "item" or "user", that has any.

    `from_matrix` says that the ratings' ids are the positions in a matrix.
    """
    rated = {"item": feedback.items, "user": feedback.users}
    for side, given in sides.items():
        if given is None:
            continue
        features = read_features(given)
        if features.id_column != MATRIX_ROW:
            _check_ids(features, side, rated[side], rated[_OTHER[side]])
        elif from_matrix:
            _check_rows(features, side, rated[side], rated[_OTHER[side]])
        else:
            raise _lack_of_ids(side)
        features = replace(features, ids=_typed_like(features.ids, rated[side]))
        feedback = feedback.with_features(side, features)
        if not getattr(feedback, f"{side}_features").names:
            raise DataError(
                f"The {side} features have no column that {side}s could be compared by "
                f"({listing(list(features.cells))}). Add one, or name one with tags= in "
                "read_features."
            )
    return feedback


def _typed_like(ids: Vocabulary, known: Vocabulary) -> Vocabulary:
    """In the type of the known ids, so that a list never mixes 7 with "8"."""
    labels = ids.labels
    if labels.dtype != object and isinstance(known.labels[0], str):
        labels = np.array(list(map(id_text, labels.tolist())), dtype=object)
    elif labels.dtype == np.float64 and known.labels.dtype == np.int64 and not any(labels % 1):
        labels = labels.astype(np.int64)
    return Vocabulary(labels)


def _lack_of_ids(side: str) -> DataError:
    return DataError(
        f"The {side} features are a matrix, and the ratings' {side}s are not known to be its "
        "rows. Add a column of ids with pd.DataFrame(matrix, index=pd.Index(ids, name='id')), "
        "after .toarray() if it is sparse. If column 0 holds them, say id=0 in read_features."
    )


def _check_rows(features: Features, side: str, own: Vocabulary, others: Vocabulary) -> None:
    """A matrix may go on past the last id that has ratings, but may not stop short of it."""
    n_rows, other = len(features.ids), _OTHER[side]
    n_own, n_others = (int(ids.labels.max()) + 1 for ids in (own, others))
    if n_rows < n_own or n_own < n_rows == n_others:
        raise DataError(
            f"The {side} features have {n_rows:,} rows, for a matrix of {n_own:,} {side}s and "
            f"{n_others:,} {other}s. Give a row for each {side}, or add ids with "
            "pd.DataFrame(matrix, index=pd.Index(ids, name='id'))."
        )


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
                    f"Choose with id= in read_features, as in id={rival!r}, or name it 'id'."
                )
    if overlap == 0:
        ours, theirs = _written_otherwise(ids, own) or (ids.labels[0], own.labels[0])
        raise DataError(
            f"{start} match none of the ratings' {side}s: they are like {quoted(ours)}, and those "
            f"like {quoted(theirs)}. Write both alike, or set id= in read_features."
        )
    _tell_if_written_otherwise(start, ids, own, side)


def _tell_if_written_otherwise(start: str, ids: Vocabulary, own: Vocabulary, side: str) -> None:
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

    ours = loosely(ids.labels[own.find(ids) == UNKNOWN].tolist())
    theirs = loosely(own.labels[ids.find(own) == UNKNOWN].tolist()) if ours else {}
    return next(((ours[key], theirs[key]) for key in ours if key in theirs), None)


def _refuse_swapped(rows: Ratings, features: Features | None, training: Feedback) -> None:
    """Added rows may name any user and any item, so swapped columns would pass for new ones."""
    users = training.users
    if _share(rows.items, users) <= 0.5:
        return
    # Where users and items are both numbered from 1, a new item's id may well be a user's.
    in_common = max(_share(training.items, users), _share(users, training.items))
    is_swapped = in_common < _FEW_IN_COMMON and _share(rows.users, users) == 0
    if features is not None:
        are_described = _share(rows.users, features.ids) > 0.5
        is_swapped = (is_swapped or are_described) and _share(rows.items, features.ids) == 0
    if is_swapped:
        raise DataError(
            "Most items of the new ratings are users of the model. Check for swapped columns."
        )


def later_rows(rows: Ratings, features: Features | None, training: Feedback) -> Ratings:
    """The first ratings of items to add, with ids of the type that was fitted."""
    rows = replace(rows, items=_typed_like(rows.items, training.items))
    _refuse_swapped(rows, features, training)
    _tell_if_written_otherwise("The items of the new ratings", rows.items, training.items, "item")
    return rows


def later_features(given: Any, feedback: Feedback) -> Features:
    """The features of items to add, under the names of the columns that were fitted."""
    if (fitted := feedback.item_features) is None:
        raise DataError(
            "The model was fitted without item features, so it can't tell what these mean. "
            "Fit it again with item_features= (--item-features), or add the items by ratings alone."
        )
    if not isinstance(given, Features):
        given, _ = load_features(given, Choices(columns=()), expected=fitted.header)
    if given.id_column == MATRIX_ROW:
        return _later_matrix(given, fitted, feedback)
    names = _fitted_names(given, fitted)
    cells = dict(zip(names, given.cells.values(), strict=True))
    used = [coding.column for coding in fitted.codings]
    if len(lacking := [name for name in used if name not in cells]) == len(used):
        raise DataError(
            f"The new features ({listing(list(given.cells))}) have none of the columns that the "
            f"model uses ({', '.join(map(quoted, used[:12]))}). Name the columns in a header; or, "
            f"with header=False, give all {len(fitted.header)} of the fitted table in their order."
        )
    chosen = names[list(given.cells).index(given.id_column)]
    id_column = chosen if given.is_id_chosen else _id_column(cells, fitted)
    features = identified(cells, True, list(cells).index(id_column))
    unseen, knows_a_tag = _unseen_tags(features, fitted)
    is_strange = unseen and not (knows_a_tag or given.has_header)
    if is_strange and _share(features.ids, feedback.users) > 0.5:
        raise DataError(
            "The new features look like ratings: their ids are users of the model, and it knows "
            "none of their tags. Give ratings as ratings= (--ratings). If these are features, name "
            "their columns in a header."
        )
    if lacking:
        notify(f"The new features lack {_some(lacking)}, which will count as missing.")
    for coding in (coding for coding in fitted.codings if coding.column in cells):
        for doubt in doubts(features, coding.reading):
            notify(doubt)
    if unseen:
        notify(f"Left out tags that the model was not fitted with: {_some(unseen)}.")
    _tell_if_written_otherwise("The new features' ids", features.ids, feedback.items, "item")
    return replace(features, ids=_typed_like(features.ids, feedback.items))


def _later_matrix(given: Features, fitted: FeatureRows, feedback: Feedback) -> Features:
    """The fitted matrix again, with the new items' rows below it."""
    if fitted.id_column != MATRIX_ROW:
        raise _lack_of_ids("item")
    if list(given.cells) != fitted.header or len(given.ids) < feedback.n_items:
        raise DataError(
            f"Row i of a matrix is item i, so give the {feedback.n_items:,} rows that the model "
            "knows, with the same columns, and the new items' rows below them."
        )
    return given


def _id_column(cells: dict[str, Cells], fitted: FeatureRows) -> str:
    """That of the fit, or else one that may be it under a new name."""
    if fitted.id_column in cells:
        return fitted.id_column
    renamed = {
        name: column
        for name, column in cells.items()
        if name not in fitted.header and role_of(name) != "user"
        # A frame's rows are numbered from 0 unless it is given ids.
        if name != "id" or column.texts != list(map(str, range(len(column.codes))))
    }
    if not renamed:
        raise DataError(
            f"The new features lack the items' ids, which the fit took from the column "
            f"{quoted(fitted.id_column)}. Add it, or name another with id= in read_features."
        )
    return guess_id_column(renamed)


def _fitted_names(features: Features, fitted: FeatureRows) -> list[str]:
    """Each column's name in the fitted table: by its place if either has no header."""
    names, header = list(features.cells), fitted.header
    if not features.has_header or header == unnamed(len(header)):
        for columns in header, [name for name in header if not is_row_number(name)]:
            if len(columns) == len(names):
                return columns
        return [
            f"{name} of {len(names)}" if name in unnamed(len(names)) else name for name in names
        ]
    spellings = {plain_name(name): name for name in header if name not in names}
    return [name if name in header else spellings.pop(plain_name(name), name) for name in names]


def _unseen_tags(features: Features, fitted: FeatureRows) -> tuple[list[str], bool]:
    """The names of the tags that the fit never met, and whether there is any that it did."""
    unseen: dict[str, None] = {}
    knows_a_tag = False
    for coding in (coding for coding in fitted.codings if coding.column in features.cells):
        known = {tag.casefold() for tag in coding.tags}
        lists = features.cells[coding.column].tags(coding.reading, known)
        new = [tag for tags in lists for tag in tags if tag.casefold() not in known]
        unseen |= dict.fromkeys(coding._replace(tags=new, spread=0).names)
        knows_a_tag |= len(new) < sum(map(len, lists))
    return list(unseen), knows_a_tag


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(quoted, names[:_MOST_NAMED])) + more


def _share(ids: Vocabulary, among: Vocabulary) -> float:
    return float(np.mean(among.find(ids) != UNKNOWN))
