"""The ratings as the kernels want them."""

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
    work = rows.starts + np.arange(len(rows.starts))
    return np.searchsorted(work, np.linspace(0, work[-1], thread_count() + 1))
