"""How soon `BayesianSVDpp` reaches the RMSE that myFM ends with. myFM runs on one thread.

myFM has the features of its own MovieLens example: the user and their items, the item and its
raters, and the day where the data has time. Building them is not timed.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from myfm import MyFMRegressor, RelationBlock
from scipy import sparse

import cfnumba as cf
from experiments.peers.race import Lap, Race, Split, timed, whole_fit

RANK = 10
ITERATIONS = 200


def races(split: Split) -> Iterator[Race]:
    ours = partial(whole_fit, cf.BayesianSVDpp(n_factors=22, n_epochs=30), split)
    job, peer = "BayesianSVDpp (22 factors, 30 sweeps), whole fit", f"myFM (rank {RANK})"
    yield Race(job, peer, ours, partial(_fit, split), 3)


def _fit(split: Split) -> Lap:
    train, test = split
    rows = pd.concat([train.to_frame(), test.to_frame()])
    learned, scored = slice(len(train)), slice(len(train), None)
    users, n_users = _encode(rows["user"], learned)
    items, n_items = _encode(rows["item"], learned)
    rated = sparse.csr_array(
        (np.ones(len(train)), (users[learned], items[learned])), shape=(n_users, n_items)
    )
    sides = [(users, _with_implicit_sums(rated)), (items, _with_implicit_sums(rated.T))]
    groups, days = [n_users, n_items, n_items, n_users], sparse.csr_matrix((len(rows), 0))
    if train.why_no_time() is None:
        codes, n_days = _encode(
            pd.Series(np.r_[train.seconds(), test.seconds()] // 86_400), learned
        )
        groups, days = [n_days, *groups], sparse.identity(n_days, format="csr")[codes]

    def blocks(part: slice) -> list[RelationBlock]:
        return [RelationBlock(codes[part], features) for codes, features in sides]

    model, relations = MyFMRegressor(rank=RANK), blocks(learned)
    ratings = train.values.astype(np.float64)
    options = {"X_rel": relations, "group_shapes": groups, "n_iter": ITERATIONS}
    seconds, _ = timed(model.fit, days[learned], ratings, **options)
    return Lap(seconds, split.rmse(model.predict(days[scored], blocks(scored))))


def _encode(column: pd.Series, learned: slice) -> tuple[np.ndarray, int]:
    """Codes and their number. All that training lacks share code 0, as in myFM's own encoder."""
    known = pd.Index(column.iloc[learned].unique())
    return known.get_indexer(column) + 1, len(known) + 1


def _with_implicit_sums(rated: sparse.sparray) -> sparse.csr_matrix:
    """For each row a one for itself, and |N|^-½ for each of its columns."""
    norms = sparse.diags_array(np.maximum(rated.sum(axis=1), 1) ** -0.5)
    return sparse.csr_matrix(sparse.hstack([sparse.eye_array(rated.shape[0]), norms @ rated]))
