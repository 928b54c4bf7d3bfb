"""What `recommend --why` says: the few causes that really carried an item."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import UNKNOWN
from cfnumba.data.feedback import Pairs
from cfnumba.models.core.model import Model
from cfnumba.progress import batches

_MOST_ITEMS = 2
_TRIFLE = 0.2
"""A cause is named only if it adds this share of what the largest does."""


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
    if user == UNKNOWN:
        return "popular"
    from_items: Counter[int] = Counter()
    for term in model._explain(user, item):
        if term.item != UNKNOWN:
            from_items[term.item] += term.contribution  # type: ignore[assignment]
    from_no_item = lift - from_items.total()
    if not model._ranker.predicts_ratings:  # A stranger's score may then be in other units.
        general = min(general, from_no_item)
    taste = from_no_item - general
    least = max(_TRIFLE * max(general, taste, *from_items.values()), 1e-9)
    ratings = _liked_by(model, user)
    sources = [code for code, part in from_items.most_common() if part >= least and code in ratings]
    causes: dict[str, float] = {}
    for code in sources[:_MOST_ITEMS]:
        rated = "" if np.isnan(ratings[code]) else f", rated {ratings[code]:g}"
        causes[name(model.feedback_.items.labels.item(code)) + rated] = from_items[code]
    # Where no one item stands out, many small or unflattering ones still make up a taste.
    causes["suits your overall taste"] = taste if sources else lift - general
    causes["widely liked" if model._ranker.predicts_ratings else "popular"] = general
    least = max(_TRIFLE * max(causes.values()), 1e-9)
    named = [cause for cause, part in causes.items() if part >= least]
    return "; ".join(sorted(named, key=lambda cause: -causes[cause]))


def _liked_by(model: Model, user: int) -> dict[int, float]:
    """The user's items, but for those rated below average and no higher than mid-scale."""
    feedback = model.feedback_
    codes, ratings = feedback.item_codes[feedback.span(user)], feedback.values[feedback.span(user)]
    disliked = (ratings < feedback.mean) & (ratings <= np.mean(feedback.scale or 0))
    return dict(zip(codes[~disliked].tolist(), ratings[~disliked].tolist(), strict=True))
