"""`add_items`: growing a fitted model's feedback by items, in the terms that it was fitted in."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes
from cfnumba.data.columns.feature_cells import Cells
from cfnumba.data.columns.kinds import guess_id_column, is_row_number
from cfnumba.data.columns.names import listing, plain_name, role_of
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.features import Choices, Features, doubts, identified, unnamed
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.features import load_features
from cfnumba.models.core.coded import CodedModel
from cfnumba.models.core.given_features import tell_if_written_otherwise, typed_like
from cfnumba.models.core.rows import on_scale

M = TypeVar("M", bound=CodedModel)

_MOST_NAMED = 3
_FEW_IN_COMMON = 0.01


def with_added_items(model: M, features: Any, rows: Ratings | None) -> M:
    old = feedback = model.feedback_
    features = None if features is None else _later_features(features, old)
    if rows is not None:
        rows = replace(on_scale(rows, old), items=typed_like(rows.items, old.items))
        _refuse_swapped(rows, features, old)
        tell_if_written_otherwise("The items of the new ratings", rows.items, old.items, "item")
        feedback = old.updated(rows)
    items = feedback.items.find(rows.items) if rows is not None else np.empty(0, np.int32)
    if features is not None:
        tell_if_written_otherwise("The new features' ids", features.ids, feedback.items, "item")
        feedback = feedback.with_features("item", features)
        items = np.append(items, _changed(model, feedback, feedback.items.find(features.ids)))
    if len(items := np.unique(items)) == 0:
        return model._grown(old, "items")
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


def _changed(model: CodedModel, feedback: Feedback, items: Codes) -> Codes:
    """Those that are new, or whose features or number of ratings are not as the model learned them.

    People send their whole catalogue again, and what a fit has learned is the more accurate.
    """
    before: Any = model.feedback_.with_ids(items=feedback.items).item_features
    after: Any = feedback.item_features
    is_changed = np.diff((before.matrix != after.matrix).indptr) > 0
    n_old = len(model.item_counts_)
    is_changed[:n_old] |= model.item_counts_ != feedback.item_counts()[:n_old]
    return items[is_changed[items] | (items >= n_old)]


def _share(ids: Vocabulary, among: Vocabulary) -> float:
    return float(np.mean(among.find(ids) != UNKNOWN))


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
    return replace(features, ids=typed_like(features.ids, feedback.items))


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
