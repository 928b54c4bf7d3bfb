"""`add_items`: growing a fitted model's feedback by items, in the terms that it was fitted in."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes
from cfnumba.data.feedback import Feedback
from cfnumba.data.ratings import Ratings
from cfnumba.files.tables.matching import later_features, later_rows
from cfnumba.models.core.coded import CodedModel
from cfnumba.models.core.rows import on_scale

M = TypeVar("M", bound=CodedModel)


def with_added_items(model: M, features: Any, rows: Ratings | None) -> M:
    old = feedback = model.feedback_
    features = None if features is None else later_features(features, old)
    if rows is not None:
        rows = later_rows(on_scale(rows, old), features, old)
        feedback = old.updated(rows)
    items = feedback.items.find(rows.items) if rows is not None else np.empty(0, np.int32)
    if features is not None:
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
