"""The ratings as the kernels want them: rows of users, or of items, with no unrated entry.

Each row is refitted alone, so no result depends on how the rows are shared among the threads.
"""

import numpy as np

from cfnumba.arrays import Codes
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.threads import thread_count


def only_rated(feedback: Feedback) -> Feedback:
    if feedback.n_ratings == len(feedback):
        return feedback
    return feedback.select(~np.isnan(feedback.values))


def ratings_of(feedback: Feedback, users: Codes) -> Rows:
    """A row for each of these users."""
    owners, entries = feedback.entries_of(users)
    rated = ~np.isnan(feedback.values[entries])
    starts = np.searchsorted(owners[rated], np.arange(len(users) + 1))
    return Rows(starts, feedback.item_codes[entries[rated]], feedback.values[entries[rated]])


def ratings_of_items(feedback: Feedback, items: Codes) -> Rows:
    """A row for each of these items, which are in rising order."""
    theirs = np.isin(feedback.item_codes, items) & ~np.isnan(feedback.values)
    rows = feedback.select(theirs).by_item()
    return rows._replace(starts=np.append(rows.starts[items], rows.starts[-1]))


def equal_parts(rows: Rows) -> Offsets:
    """Where to cut the rows so that every thread has about the same work."""
    n_parts = min(thread_count(), len(rows.starts) - 1)
    work = rows.starts + np.arange(len(rows.starts))
    return np.searchsorted(work, np.arange(n_parts + 1) * work[-1] // max(n_parts, 1))
