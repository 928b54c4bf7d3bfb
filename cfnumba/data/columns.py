"""Which column holds the users, the items, the ratings and the times."""

from typing import Any

import pandas as pd

from cfnumba.errors import DataError

ROLES = ("user", "item", "rating", "time")


def frame_columns(
    frame: pd.DataFrame, *, rated: bool = True, **named: str | None
) -> tuple[Any, Any, Any, Any]:
    """The user, item, rating and time columns; the last two may be None.

    Numbered columns go by position, where `rated=False` says that there is no rating among them.
    """
    if list(frame.columns) == list(range(frame.shape[1])) and not any(named.values()):
        names = dict(zip([r for r in ROLES if rated or r != "rating"], frame.columns, strict=False))
    else:
        names = {role: named.get(role) or role for role in ROLES}
    user, item, rating, time = (frame.get(names.get(role)) for role in ROLES)
    if user is None or item is None:
        raise DataError(f"Found no user and item among the columns {list(frame.columns)}.")
    return user, item, rating, time
