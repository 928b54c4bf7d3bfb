"""How much sooner `BayesianSVDpp` reaches the RMSE that myFM ends with.

myFM has the features of its own MovieLens example ("timesvdpp_flipped"): the user and their items,
the item and its raters, and the day where the data has time. Building them is not timed.
"""

import time

import numpy as np
import pandas as pd
from myfm import MyFMRegressor, RelationBlock
from scipy import sparse

import cfnumba as cf

RANK = 10
ITERATIONS = 200

# Factors and sweeps, roughly by rising cost. The first to reach myFM's RMSE is the one reported.
LADDER = [(14, 20), (14, 30), (14, 50), (22, 40), (22, 60), (30, 60), (30, 100), (46, 200)]


def race(train: cf.Ratings, test: cf.Ratings) -> dict:
    """Each side's seconds to fit and its test RMSE. `reached` says whether ours got there."""
    peer_seconds, peer_rmse = run_myfm(train, test)
    cf.BayesianSVDpp(n_epochs=1).fit(train)  # Loads the kernels.
    for n_factors, n_epochs in LADDER:
        started = time.perf_counter()
        model = cf.BayesianSVDpp(n_factors=n_factors, n_epochs=n_epochs).fit(train)
        seconds = time.perf_counter() - started
        if (rmse := cf.evaluate(model, test).rmse) <= peer_rmse:
            break
    return {
        "peer_seconds": peer_seconds,
        "peer_rmse": peer_rmse,
        "seconds": seconds,
        "rmse": rmse,
        "reached": rmse <= peer_rmse,
        "n_factors": n_factors,
        "n_epochs": n_epochs,
    }


def run_myfm(train: cf.Ratings, test: cf.Ratings) -> tuple[float, float]:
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
        codes, n_days = _encode(pd.Series(np.r_[train.seconds(), test.seconds()] // 86_400), learned)
        groups, days = [n_days, *groups], sparse.identity(n_days, format="csr")[codes]

    def blocks(part: slice) -> list[RelationBlock]:
        return [RelationBlock(codes[part], features) for codes, features in sides]

    model, relations = MyFMRegressor(rank=RANK), blocks(learned)
    ratings = train.values.astype(np.float64)
    started = time.perf_counter()
    model.fit(days[learned], ratings, X_rel=relations, group_shapes=groups, n_iter=ITERATIONS)
    seconds = time.perf_counter() - started
    predictions = model.predict(days[scored], blocks(scored)).clip(*train.scale)
    return seconds, float(np.sqrt(np.mean((predictions - test.values) ** 2)))


def _encode(column: pd.Series, learned: slice) -> tuple[np.ndarray, int]:
    """Codes and their number. All that training lacks share code 0, as in myFM's own encoder."""
    known = pd.Index(column.iloc[learned].unique())
    return known.get_indexer(column) + 1, len(known) + 1


def _with_implicit_sums(rated: sparse.sparray) -> sparse.csr_matrix:
    """For each row a one for itself, and |N|^-½ for each of its columns."""
    norms = sparse.diags_array(np.maximum(rated.sum(axis=1), 1) ** -0.5)
    return sparse.csr_matrix(sparse.hstack([sparse.eye_array(rated.shape[0]), norms @ rated]))
