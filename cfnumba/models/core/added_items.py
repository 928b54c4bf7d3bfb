"""`add_items`: growing a fitted model's feedback by items, in the terms that it was fitted in."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cfnumba.arrays import UNKNOWN
from cfnumba.data.columns.kinds import guess_id_column, is_row_number
from cfnumba.data.columns.names import listing, plain_name
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.features import Choices, Features, doubts, identified, unnamed
from cfnumba.data.feedback import Feedback
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.features import load_features
from cfnumba.models.core.coded import CodedModel
from cfnumba.models.core.given_features import typed_like
from cfnumba.models.core.rows import on_scale

M = TypeVar("M", bound=CodedModel)

_MOST_NAMED = 3


def with_added_items(model: M, features: Any, rows: Ratings | None) -> M:
    old = feedback = model.feedback_
    named = []
    if rows is not None:
        rows = on_scale(rows, old)
        _refuse_users_as_items(rows, old)
        feedback, named = old.updated(rows), [rows.items]
    if features is not None:
        features = _later_features(features, feedback)
        feedback, named = feedback.with_features("item", features), [*named, features.ids]
    items = np.unique(np.concatenate([feedback.items.find(ids) for ids in named]))
    if rows is None or feedback.n_users == old.n_users:
        return model._with_items(feedback, items)
    # New users are learned from the known items first, so that they can tell of the new ones.
    newcomers = np.arange(old.n_users, feedback.n_users, dtype=np.int32)
    early, pairs = old.with_ids(users=feedback.users), old.locate(rows, with_times=False)
    if (known := (pairs.users == UNKNOWN) & (pairs.items != UNKNOWN)).any():
        early = early.updated(rows[known])
    model = model._folded(early, newcomers)._with_items(feedback, items)
    # A copy, by which inner models that have caught up differ from those that have not.
    return model._folded(replace(feedback), newcomers)


def _refuse_users_as_items(rows: Ratings, training: Feedback) -> None:
    """Added rows may name any user and any item, so swapped columns would pass for new ones."""
    are_new = (training.users.find(rows.users) == UNKNOWN).all()
    are_new &= (training.items.find(rows.items) == UNKNOWN).all()
    if are_new and rows.n_items > 1 and (training.users.find(rows.items) != UNKNOWN).all():
        raise DataError(
            "The new ratings have no user that the model knows, and each of their items is one of "
            "its users. Check for swapped columns."
        )


def _later_features(given: Any, feedback: Feedback) -> Features:
    """The features of items to add, under the names of the columns that were fitted."""
    if (fitted := feedback.item_features) is None:
        raise DataError(
            "The model was fitted without item features, so it can't tell what these mean. "
            "Fit it again with item_features= (--item-features), or add the items by ratings alone."
        )
    if not isinstance(given, Features):
        given, _ = load_features(given, Choices(columns=()), expected=fitted.header)
    names = _fitted_names(given, fitted)
    cells = dict(zip(names, given.cells.values(), strict=True))
    used = [coding.column for coding in fitted.codings]
    id_column = names[list(given.cells).index(given.id_column)]
    if not given.is_id_chosen and (unused := {n: cells[n] for n in cells if n not in used}):
        id_column = fitted.id_column if fitted.id_column in cells else guess_id_column(unused)
    features = identified(cells, True, list(cells).index(id_column))
    if len(lacking := [name for name in used if name not in cells]) == len(used):
        raise DataError(
            f"The new features ({listing(list(given.cells))}) have none of the columns that the "
            f"model uses ({', '.join(map(quoted, used[:12]))}). Name the columns in a header; or, "
            f"with header=False, give all {len(fitted.header)} of the fitted table in their order."
        )
    if lacking:
        notify(f"The new features lack {_some(lacking)}, which will count as missing.")
    _tell_of_losses(features, fitted)
    return typed_like(features, feedback.items)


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


def _tell_of_losses(features: Features, fitted: FeatureRows) -> None:
    unseen: dict[str, None] = {}
    for coding in (coding for coding in fitted.codings if coding.column in features.cells):
        known = {tag.casefold() for tag in coding.tags}
        lists = features.cells[coding.column].tags(coding.reading, known)
        new = [tag for tags in lists for tag in tags if tag.casefold() not in known]
        unseen |= dict.fromkeys(coding._replace(tags=new, spread=0).names)
        for doubt in doubts(features, coding.reading):
            notify(doubt)
    if unseen:
        notify(f"Left out tags that the model was not fitted with: {_some(list(unseen))}.")


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(quoted, names[:_MOST_NAMED])) + more
