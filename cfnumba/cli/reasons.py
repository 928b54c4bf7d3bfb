"""What `recommend --why` says: the few causes that really carried an item."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import UNKNOWN
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.core.model import FEATURE_TERM, Model
from cfnumba.progress import batches

_MOST_ITEMS = _MOST_FEATURES = 2
_TRIFLE = 0.2
"""A cause is named only if it adds this share of what the largest does."""
_NAMED_TERMS = {
    "trending": "trending",
    "habit": "you buy this often",
    "had once": "you have had this before",
}


def reasons(model: Model, lists: pd.DataFrame, name: Callable[[Any], str]) -> list[str]:
    """A reason for each row of `model.recommend`. `name` words an item's id."""
    pairs = model._locate(lists[["user", "item"]], allow_swapped=True)
    unknown = np.full_like(pairs.users, UNKNOWN)
    # A score less that of a blank item is what has to be accounted for. Part of it, anyone gets.
    lifts = model._list_scores(pairs) - model._list_scores(pairs._replace(items=unknown))
    general = model._list_scores(pairs._replace(users=unknown))
    general -= model._list_scores(Pairs.one(UNKNOWN, UNKNOWN))
    rows = (part.start for part in batches("Explaining", len(lists), 1))
    with model._running():
        return [
            _reason(model, int(pairs.users[at]), int(pairs.items[at]), lifts[at], general[at], name)
            for at in rows
        ]


def _reason(
    model: Model, user: int, item: int, lift: float, general: float, name: Callable[[Any], str]
) -> str:
    is_rated = model.item_counts_[item] > 0
    strangers_get_trends = model._popularity() is not model.item_counts_
    if user == UNKNOWN:
        return ("trending" if strangers_get_trends else "popular") if is_rated else ""
    from_items, from_features, terms = _parts(model, user, item)
    named: dict[str, float] = {words: terms[term] for term, words in _NAMED_TERMS.items()}
    lift -= sum(named.values())
    if from_features:  # The blank item's score, and what anyone gets, have such parts too.
        blank_items, blank_features, _ = _parts(model, user, UNKNOWN)
        from_items.subtract(blank_items)
        from_features.subtract(blank_features)
        general -= _parts(model, UNKNOWN, item)[1].total()
    general = general if is_rated and not strangers_get_trends else 0.0
    unfeatured = lift - from_features.total()
    from_no_item = unfeatured - from_items.total()
    if not model._ranker.predicts_ratings:
        # A stranger's score may then be in other units, or 0 where `explain` shows popularity.
        general = min(max(general, terms["popularity"]), from_no_item)
    taste = from_no_item - general
    least = max(_TRIFLE * max(general, taste, *from_items.values(), *from_features.values()), 1e-9)
    ratings = _liked_by(model, user)
    sources = [code for code, part in from_items.most_common() if part >= least and code in ratings]
    causes = named
    for code in sources[:_MOST_ITEMS]:
        rated = "" if np.isnan(ratings[code]) else f", rated {ratings[code]:g}"
        after = "after " if terms["after", code] > from_items[code] / 2 else ""
        causes[after + name(model.feedback_.items.labels.item(code)) + rated] = from_items[code]
    for feature, part in from_features.most_common(_MOST_FEATURES):
        causes[_in_words(model.feedback_, feature, user, item)] = part
    # Where no one item stands out, many small or unflattering ones still make up a taste.
    causes["suits your overall taste"] = taste if sources else unfeatured - general
    causes["widely liked" if model._ranker.predicts_ratings else "popular"] = general
    least = max(_TRIFLE * max(causes.values()), 1e-9)
    large = [cause for cause, part in causes.items() if part >= least]
    return "; ".join(sorted(large, key=lambda cause: -causes[cause]))


def _parts(model: Model, user: int, item: int) -> tuple[Counter[int], Counter[str], Counter[Any]]:
    """What each of the user's items adds to a score, each feature, and each term."""
    from_items, from_features, terms = Counter[int](), Counter[str](), Counter[Any]()
    for name, part, source in model._list_terms(user, item):
        terms[name if source == UNKNOWN else (name, source)] += part  # type: ignore[assignment]
        if source != UNKNOWN:
            from_items[source] += part  # type: ignore[assignment]
        elif name.startswith(FEATURE_TERM):
            from_features[name.removeprefix(FEATURE_TERM)] += part  # type: ignore[assignment]
    return from_items, from_features, terms


def _in_words(feedback: Feedback, feature: str, user: int, item: int) -> str:
    """A tag as it is, and a number by its side of the mean: "genres: Comedy", "your age: low"."""
    sides = ("", feedback.item_features, item), ("your ", feedback.user_features, user)
    for whose, rows, code in sides:
        if rows is None or feature not in rows.names:
            continue
        if value := rows.matrix[code, rows.names.index(feature)]:
            kinds = {each.names[-1]: each.kind for each in rows.codings if each.spread}
            if (kind := kinds.get(feature, "flag")) == "flag":
                return whose + feature
            low, high = ("low", "high") if kind == "number" else ("early", "recent")
            return f"{whose}{feature}: {high if value > 0 else low}"
    return feature


def _liked_by(model: Model, user: int) -> dict[int, float]:
    """The user's items, but for those rated below average and no higher than mid-scale."""
    feedback = model.feedback_
    codes, ratings = feedback.item_codes[feedback.span(user)], feedback.values[feedback.span(user)]
    disliked = (ratings < feedback.mean) & (ratings <= np.mean(feedback.scale or 0))
    return dict(zip(codes[~disliked].tolist(), ratings[~disliked].tolist(), strict=True))
