"""What features gain and cost, and what is lost by adding items to a fitted model.

    python -m experiments.features

Every set must be in the folder that `CFNUMBA_DATA` names.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cfnumba as cf
from experiments.pages import duration, write_page

Split = tuple[cf.Ratings, cf.Ratings]
Given = dict[str, Any]

HOME = Path(os.environ["CFNUMBA_DATA"])
FILES = {
    "ML-1M": ("ml-1m", "ratings.dat", "movies.dat", "users.dat"),
    "ML-100K": ("ml-100k", "u.data", "u.item", "u.user"),
    "ml-latest-small": ("ml-latest-small", "ratings.csv", "movies.csv"),
    "MovieTweetings": ("movietweetings", "ratings.dat", "movies.dat"),
}
KINDS = cf.SVDpp, cf.BayesianSVDpp, cf.Blend, cf.Recommender
N_SPLITS, N_ADDED, N_TAGS = 3, 100, 1_000
# Ratings, and tags for each user and each item.
SWEEP_SIZES = [(250_000, 0), (250_000, 10), (250_000, 100), (250_000, 200)]
SWEEP_SIZES += [(500_000, 10), (1_000_000, 10)]


def read(data: str) -> tuple[cf.Ratings, Given]:
    folder, ratings, *tables = FILES[data]
    features = [cf.read_features(HOME / folder / name) for name in tables]
    given = dict(zip(("item_features", "user_features"), features, strict=False))
    return cf.read_ratings(HOME / folder / ratings), given


def shuffled(given: Given) -> Given:
    """Each id gets the features of another."""
    rng = np.random.default_rng(0)
    return {side: replace(f, owners=rng.permutation(f.owners)) for side, f in given.items()}


def rmse(model: cf.Model, test: cf.Ratings) -> float:
    return cf.evaluate(model, test, allow_cold=True).rmse


def costs(data: str, kind: type[cf.Model], splits: list[Split], given: Given) -> dict[str, object]:
    """Each split has its own seed."""
    errors = [
        [
            rmse(kind(random_state=seed).fit(train, **features), test)
            for features in ({}, given, shuffled(given))
        ]
        for seed, (train, test) in enumerate(splits)
    ]
    plain, real, noise = np.mean(errors, axis=0)
    figures = {"No features": plain, "Features": real, "Shuffled": noise}
    figures |= {"Cost of features": real - plain, "Of noise": noise - plain}
    return {"Data": data, "Model": kind.__name__, **figures}


def costs_on(data: str) -> list[dict[str, object]]:
    ratings, given = read(data)
    seeds = range(1 if data == "ML-1M" else N_SPLITS)
    splits = [cf.random_split(ratings, random_state=seed) for seed in seeds]
    return [costs(data, kind, splits, given) for kind in KINDS]


def new_item_rows(ratings: cf.Ratings, films: cf.Features) -> list[tuple[str, float]]:
    train, test = cf.item_split(ratings)
    return [("Baseline, with no features", rmse(cf.Baseline().fit(train), test))] + [
        (kind.__name__, rmse(kind().fit(train, item_features=films), test))
        for kind in (cf.SVDpp, cf.BayesianSVDpp)
    ]


def adding_cost(kind: type[cf.Model], split: Split) -> dict[str, object]:
    train, test = split
    chosen = np.random.default_rng(0).choice(train.item_ids, N_ADDED, replace=False)
    theirs = train.to_frame()["item"].isin(chosen).to_numpy()
    their_test = test[test.to_frame()["item"].isin(chosen).to_numpy()]
    added = kind().fit(train[~theirs]).add_items(ratings=train[theirs])
    before, after = rmse(kind().fit(train), their_test), rmse(added, their_test)
    figures = {"Trained with them": before, "Added": after, "Cost": after - before}
    return {"Model": kind.__name__, **figures}


def sweep_time(n_ratings: int, n_tags: int) -> dict[str, object]:
    ratings = cf.make_ratings(n_ratings, n_users=n_ratings // 100, n_items=n_ratings // 200)
    rng = np.random.default_rng(0)
    given: Given = {}
    for side, ids in (("user", ratings.user_ids), ("item", ratings.item_ids)) if n_tags else ():
        tags = ["|".join(f"t{n}" for n in rng.choice(N_TAGS, n_tags, replace=False)) for _ in ids]
        given[f"{side}_features"] = cf.read_features({side: ids, "tags": tags}, tags=["tags"])
    model = cf.BayesianSVDpp(n_factors=30, n_epochs=9).fit(ratings, **given)
    return {
        "Ratings": n_ratings,
        "Feature values": n_tags * (len(ratings.user_ids) + len(ratings.item_ids)),
        "A sweep": duration(model.history_["seconds"].median()),
    }


def main() -> None:
    ratings, given = read("ML-1M")
    split = cf.random_split(ratings)
    write_page(
        "features",
        "Features and new items",
        "python -m experiments.features",
        "Test RMSE with the defaults, on MovieLens (GroupLens) and MovieTweetings (Dooms et al. "
        "2013).",
        "## With real features, and with noise",
        "Items have their genres and year, and the users of ML-1M and ML-100K their sex, age and "
        "occupation. Shuffling gives each id the features of another. A random tenth of the "
        f"ratings is held out: once for ML-1M, and {N_SPLITS} times for the others, with as many "
        "seeds. A negative cost is a gain.",
        pd.DataFrame([row for data in FILES for row in costs_on(data)]),
        "## New items of ML-1M",
        "Every rating of a random tenth of the items is held out. Only movies.dat knows them.",
        pd.DataFrame(new_item_rows(ratings, given["item_features"]), columns=["Model", "RMSE"]),
        f"## Adding {N_ADDED} items of ML-1M",
        "Random items are left out of the fit, and then given to `add_items` with their training "
        "ratings and no features. The RMSE is on their test ratings.",
        pd.DataFrame([adding_cost(kind, split) for kind in (cf.SVDpp, cf.BayesianSVDpp)]),
        "## A sweep of BayesianSVDpp, against ratings and features",
        "Synthetic data with 100 ratings for each user and 200 for each item, which all have "
        f"random tags out of {N_TAGS:,}. The median of 9 sweeps with 30 factors, on every core.",
        pd.DataFrame([sweep_time(*each) for each in SWEEP_SIZES]),
    )


if __name__ == "__main__":
    main()
