"""Questions of accuracy that an experiment file can't ask, all with the defaults.

python -m experiments.accuracy
"""

from collections.abc import Iterable
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import norm

import cfnumba as cf
from cfnumba.models.koren.driver import schedule
from experiments.pages import write_page

Split = tuple[cf.Ratings, cf.Ratings]
SEEDS = range(3)


def mean_rmse(models: Iterable[cf.Model], splits: Iterable[Split]) -> float:
    return np.mean([cf.evaluate(m.fit(train), test).rmse for m in models for train, test in splits])


def wave_cost(kind: type[cf.Model], split: Split) -> dict[str, object]:
    models = [kind(random_state=seed) for seed in SEEDS]
    parallel = mean_rmse(models, [split])
    with patch.object(schedule, "WAVE_SIZE_WITH_SUMS", 1):
        sequential = mean_rmse(models, [split])
    figures = {"In waves": parallel, "Sequential": sequential, "Cost": parallel - sequential}
    return {"Model": kind.__name__, **figures}


def fold_in_cost(kind: type[cf.Model], split: Split) -> dict[str, object]:
    train, test = split
    chosen = np.random.default_rng(0).choice(train.user_ids, 500, replace=False)
    theirs = train.to_frame()["user"].isin(chosen).to_numpy()
    their_test = test[test.to_frame()["user"].isin(chosen).to_numpy()]
    trained = cf.evaluate(kind().fit(train), their_test).rmse
    folded = cf.evaluate(kind().fit(train[~theirs]).fold_in(train[theirs]), their_test).rmse
    figures = {"Trained with them": trained, "Folded in": folded, "Cost": folded - trained}
    return {"Model": kind.__name__, **figures}


def time_gain(name: str, splits: list[Split]) -> dict[str, object]:
    plain, timed = (mean_rmse([kind()], splits) for kind in (cf.SVDpp, cf.TimeSVDpp))
    return {"Data": name, "SVDpp": plain, "TimeSVDpp": timed, "Gain": plain - timed}


def coverage(name: str, splits: list[Split]) -> dict[str, object]:
    shares = []
    for train, test in splits:
        means, stds = cf.BayesianSVDpp().fit(train).predict(test, return_std=True)
        shares.append(np.mean(np.abs(test.values - means) <= norm.ppf(0.95) * stds))
    return {"Data": name, "Test ratings inside": f"{np.mean(shares):.1%}"}


def click_ranking(kind: type[cf.Model], split: Split) -> dict[str, object]:
    train, test = (part.to_frame()[["user", "item"]] for part in split)
    found = cf.evaluate_ranking(kind().fit(train), test, n=10)
    return {"Model": kind.__name__, "NDCG@10": found.ndcg, "Recall@10": found.recall}


if __name__ == "__main__":
    ml_1m, folds = cf.random_split(cf.load_dataset("ml-1m")), cf.load_folds("ml-100k")
    ml_100k, latest = cf.load_dataset("ml-100k"), cf.load_dataset("ml-latest-small")
    timed_splits = {
        "ML-100K, u1 to u5": folds,
        "ml-latest-small, 5 random folds": list(cf.k_fold_split(latest)),
        "ML-100K, the latest tenth held out": [cf.time_split(ml_100k)],
        "ml-latest-small, the latest tenth held out": [cf.time_split(latest)],
    }
    with_sums = cf.AsymmetricSVD, cf.SVDpp, cf.Integrated
    write_page(
        "accuracy",
        "Waves, fold-in, time, intervals and clicks",
        "python -m experiments.accuracy",
        "Test RMSE unless stated, on MovieLens (GroupLens). ML-1M has a random tenth held out.",
        "## What the parallel schedule costs on ML-1M",
        f"Against waves of one user, which are the sequential rule. Means of {len(SEEDS)} seeds.",
        pd.DataFrame([wave_cost(kind, ml_1m) for kind in with_sums]),
        "## Folding in 500 users of ML-1M",
        pd.DataFrame([fold_in_cost(kind, ml_1m) for kind in (cf.SVD, *with_sums)]),
        "## What time adds",
        pd.DataFrame([time_gain(*each) for each in timed_splits.items()]),
        "## BayesianSVDpp's 90% intervals",
        pd.DataFrame([coverage("ML-1M", [ml_1m]), coverage("ML-100K, u1 to u5", folds)]),
        "## ML-1M read as clicks",
        pd.DataFrame([click_ranking(k, ml_1m) for k in (cf.Popularity, cf.ItemKNN, cf.UserKNN)]),
    )
