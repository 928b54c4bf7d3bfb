"""New models from a fitted one: with more users or items, or with one request's users alone.

Each is a shallow copy with its own arrays along the axis that changes. The model's hook, `_fold_in`
or `_add_items`, then learns the rows that are new.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from cfnumba.arrays import UNKNOWN, Codes
from cfnumba.data import histories
from cfnumba.data.events import Events
from cfnumba.data.feedback import VISITOR_ID, Feedback
from cfnumba.data.ids import Vocabulary, encode_ids
from cfnumba.data.ratings import Ratings
from cfnumba.errors import CannotGrowError
from cfnumba.files.tables.matching import later_features, later_rows
from cfnumba.models.core import state
from cfnumba.models.core.ranking import look_up
from cfnumba.models.core.rows import of_known_items

if TYPE_CHECKING:
    from cfnumba.models.core.model import Model

M = TypeVar("M", bound="Model")

Done = dict[int, Any]
"""What has become of each inner model, by its `id`, so that one with two owners stays one."""

_HOOKS = {"users": ("_fold_in", "fold in new ratings"), "items": ("_add_items", "add new items")}


def with_ratings(model: M, ratings: Ratings) -> M:
    """`fold_in`."""
    ratings = of_known_items(ratings, model.feedback_)
    feedback = histories.updated(model.feedback_, ratings)
    return folded(model, feedback, feedback.users.find(ratings.users))


def folded(model: M, feedback: Feedback, users: Codes, done: Done | None = None) -> M:
    """`fold_in` by codes: `feedback` is the grown data, and `users` are those who changed."""
    grown, done = _grown(model, feedback, "users"), {} if done is None else done
    _pass_on_inner(model, grown, lambda inner: folded(inner, feedback, users, done), done)
    grown._fold_in(users)
    return grown


def with_histories(model: M, ids: NDArray[Any], codes: Codes, later: Events) -> tuple[M, Codes]:
    """A fold-in for one request, and the codes in it of the `ids` that were asked about.

    The users of the `later` rows are places in `ids`.
    """
    if len(later.users) == 0:
        return model, codes
    changed = later.users[:1] if len(ids) == 1 else np.unique(later.users)
    if _layout(model).reads_other_users:
        return _with_whole_fold_in(model, ids, later, changed)
    if codes.tolist() == [UNKNOWN]:
        blank = model.feedback_.blank
        theirs = blank if ids[0] is None else blank.like(users=Vocabulary(ids))
        return _of_users(model, histories.with_later(theirs, later), None, changed, {}), changed
    theirs = histories.of_users(model.feedback_, codes, Vocabulary(ids))
    places = changed
    if len(changed) < len(ids):
        places = np.where(codes == UNKNOWN, codes, np.arange(len(ids), dtype=np.int32))
        places[changed] = changed
    return _of_users(model, histories.with_later(theirs, later), codes, changed, {}), places


def _of_users(model: M, theirs: Feedback, users: Codes | None, changed: Codes, done: Done) -> M:
    """`folded`, but with only these `users`, whose rows are `theirs`. None is one visitor."""
    copy, layout = _copy(model, theirs), _layout(model)
    for name, (declared, blank) in layout.user_arrays.items():
        if users is None:
            setattr(copy, name, blank.copy())
        else:
            setattr(copy, name, state.of_users(getattr(model, name), declared, users))
    if layout.holders_of_models:
        _pass_on_inner(
            model, copy, lambda inner: _of_users(inner, theirs, users, changed, done), done
        )
    copy._fold_in(changed)
    return copy


def _with_whole_fold_in(
    model: M, ids: NDArray[Any], later: Events, changed: Codes
) -> tuple[M, Codes]:
    labels = np.array([VISITOR_ID if each is None else each for each in ids.tolist()], object)
    feedback = model.feedback_.with_ids(users=encode_ids(labels[changed], "user")[0])
    _, codes = look_up(feedback.users, labels, "user")
    _, firsts = np.unique(codes, return_index=True)  # Someone may be asked about twice.
    later = later.select(np.isin(later.users, firsts))
    feedback = histories.with_events(feedback, later._replace(users=codes[later.users]))
    return folded(model, feedback, np.unique(codes[changed])), codes


def with_added_items(model: M, features: Any, ratings: Ratings | None) -> M:
    """`add_items`."""
    old = feedback = model.feedback_
    features = None if features is None else later_features(features, old)
    items = np.empty(0, np.int32)
    if ratings is not None:
        ratings = later_rows(ratings, features, old)
        feedback = histories.updated(old, ratings)
        items = feedback.items.find(ratings.items)
    if features is not None:
        feedback = feedback.with_features("item", features)
        items = np.append(items, _changed(model, feedback, feedback.items.find(features.ids)))
    if len(items := np.unique(items)) == 0:
        return _grown(model, old, "items")
    if ratings is None or feedback.n_users == old.n_users:
        return with_items(model, feedback, items)
    # New users are learned from the known items first, so that they can tell of the new ones.
    newcomers = np.arange(old.n_users, feedback.n_users, dtype=np.int32)
    early = old.with_ids(users=feedback.users)
    rows = histories.in_codes(early, ratings)
    early = histories.with_events(
        early, rows.select((rows.users >= old.n_users) & (rows.items >= 0))
    )
    model = with_items(folded(model, early, newcomers), feedback, items)
    return _finished(folded(model, feedback, newcomers), {})


def with_items(model: M, feedback: Feedback, items: Codes, done: Done | None = None) -> M:
    """`add_items` by codes: `feedback` has the same users, and `items` are those to learn."""
    grown, done = _grown(model, feedback, "items"), {} if done is None else done
    grown.item_counts_[items] = feedback.item_counts()[items]
    _pass_on_inner(model, grown, lambda inner: with_items(inner, feedback, items, done), done)
    grown._add_items(items)
    grown._item_cache = {}
    return grown


def _finished(model: M, done: Done) -> M:
    _pass_on_inner(model, model, lambda inner: _finished(inner, done), done)
    model._after_add_items()
    model._item_cache = {}
    return model


def _changed(model: Model, feedback: Feedback, items: Codes) -> Codes:
    """Those that are new, or whose features or number of ratings are not as the model learned them.

    People send their whole catalogue again, and what a fit has learned is the more accurate.
    """
    before: Any = model.feedback_.with_ids(items=feedback.items).item_features
    after: Any = feedback.item_features
    is_changed = np.diff((before.matrix != after.matrix).indptr) > 0
    n_old = len(model.item_counts_)
    is_changed[:n_old] |= model.item_counts_ != feedback.item_counts()[:n_old]
    return items[is_changed[items] | (items >= n_old)]


def _grown(model: M, feedback: Feedback, axis: Literal["users", "items"]) -> M:
    """A copy on `feedback`, with new arrays where they have this axis, padded with zeros."""
    hook, deed = _HOOKS[axis]
    if left_out := state.left_out_by(type(model), hook, axis):
        owner, name = left_out
        raise CannotGrowError(
            f"{type(model).__name__} can't {deed}, as nothing would learn their part of {name}. "
            f"Give {owner} a {hook}(self, {axis}), or fit again."
        )
    copy, size = _copy(model, feedback), len(getattr(feedback, axis))
    if axis == "items":
        copy._item_cache = {}
    for name, declared in model._declared_state().items():
        if axis in declared.axes and len(old := getattr(model, name)):
            setattr(copy, name, state.padded(old, declared, axis, size))
    return copy


def _copy(model: M, feedback: Feedback) -> M:
    """A model that shares all with this one, but for its data and its cached properties."""
    copy = object.__new__(type(model))
    copy.__dict__ = attributes = {**model.__dict__, "feedback_": feedback}
    for name in state.cached_properties(type(model)):
        attributes.pop(name, None)
    if model._seed is not None:
        attributes["random_state"] = model._seed
    return copy


def _pass_on_inner(model: Model, copy: Model, advanced: Callable[[Any], Any], done: Done) -> None:
    """Give `copy` what `advanced` makes of each inner model that shares the data of `model`."""
    for name in _layout(model).holders_of_models:
        setattr(copy, name, _replaced(getattr(model, name), model.feedback_, advanced, done))


def _replaced(part: Any, data: Feedback, advanced: Callable[[Any], Any], done: Done) -> Any:
    if type(part) in (list, tuple):
        return type(part)(_replaced(each, data, advanced, done) for each in part)
    if type(part) is dict:
        return {key: _replaced(each, data, advanced, done) for key, each in part.items()}
    if getattr(part, "feedback_", None) is not data:
        return part
    if id(part) not in done:
        done[id(part)] = advanced(part)
    return done[id(part)]


class _Layout(NamedTuple):
    """Where a fitted model keeps what a fold-in changes."""

    user_arrays: dict[str, tuple[state.Learned, NDArray[Any]]]
    """Each with its declaration, and its zeros for one new user."""
    holders_of_models: list[str]
    reads_other_users: bool
    """False only if it and all its inner models have promised not to."""


@state.item_cache
def _layout(model: Model) -> _Layout:
    kind, declared = type(model), model._declared_state()
    values = {name: getattr(model, name, None) for name in declared}
    user_arrays = {
        name: (declared[name], state.of_users(array, declared[name], np.array([UNKNOWN], np.int32)))
        for name, array in values.items()
        if "users" in declared[name].axes and array is not None and len(array)
    }
    inner: dict[str, Any] = {k: state.parts_of(v, BaseEstimator) for k, v in values.items()}
    keeps_to_itself = (
        not model.reads_other_users
        and state.is_up_to_date(
            kind, "reads_other_users", "_score_pairs", "_score_users", "_fold_in"
        )
        and state.left_out_by(kind, "_fold_in", "users") is None
        and all(
            each.feedback_ is model.feedback_ and not _layout(each).reads_other_users
            for models in inner.values()
            for each in models
            if hasattr(each, "feedback_")
        )
    )
    return _Layout(user_arrays, [name for name in inner if inner[name]], not keeps_to_itself)
