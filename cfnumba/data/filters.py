"""Dropping the users and items that have too few ratings."""

from typing import Any

import numpy as np

from cfnumba.checks import CountOrZero, check_value
from cfnumba.data.grouping import count_codes
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.errors import DataError
from cfnumba.progress import stage


def filter_ratings(ratings: Any, min_user_ratings: int = 1, min_item_ratings: int = 1) -> Ratings:
    """The largest part of the data in which every user and every item has enough ratings.

    Implicit rows count only in click data. They stay if both their user and their item do.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to filter.
    min_user_ratings, min_item_ratings : int
        The fewest ratings that a user, and an item, must be left with.

    Examples
    --------
    >>> rows = [("ana", "Up", 4), ("bo", "Up", 2), ("bo", "Heat", 5)]
    >>> cf.filter_ratings(rows, min_item_ratings=2).item_ids.tolist()
    ['Up']
    """
    check_value("filter_ratings", "min_user_ratings", min_user_ratings, CountOrZero)
    check_value("filter_ratings", "min_item_ratings", min_item_ratings, CountOrZero)
    ratings = as_ratings(ratings)
    counted = ~np.isnan(ratings.values) if ratings.n_ratings else slice(None)
    users, items = ratings.user_codes[counted], ratings.item_codes[counted]
    with stage("Filtering"):
        while True:
            kept_users = count_codes(users, ratings.n_users) >= min_user_ratings
            kept_items = count_codes(items, ratings.n_items) >= min_item_ratings
            kept = kept_users[users] & kept_items[items]
            if kept.all():
                break
            users, items = users[kept], items[kept]
    if len(users) == 0:
        raise DataError(
            f"No ratings are left with min_user_ratings={min_user_ratings} and "
            f"min_item_ratings={min_item_ratings}. Lower them."
        )
    return ratings[kept_users[ratings.user_codes] & kept_items[ratings.item_codes]]
