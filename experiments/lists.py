"""What `Recommender()` achieves with no arguments.

    python -m experiments.lists              # every part, and then results/lists.md
    python -m experiments.lists rated scale  # only these parts; the rest keep their last figures

Every set must be in the folder that `CFNUMBA_DATA` names. Figures are kept in build/lists.
"""

import json
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

import cfnumba as cf
from experiments.pages import duration, write_page

KEPT = Path(__file__).parents[1] / "build" / "lists"
HOME = Path(os.environ.get("CFNUMBA_DATA", ""))

RATED = {
    "ML-100K": "ml-100k/u.data",
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "ML-1M": "ml-1m/ratings.dat",
}
PUBLISHED = {
    "Gowalla": ("gowalla", "LightGCN 0.1830; ChebyCF 0.1941"),
    "Yelp2018": ("yelp2018", "LightGCN 0.0649; NESCL 0.0743"),
    "ML-1M as clicks": ("ml-1m-clicks", "UltraGCN 0.2787"),
}
OTHERS = {
    "FilmTrust": "filmtrust/ratings.txt",
    "MovieTweetings": "movietweetings/ratings.dat",
    "Epinions": "epinions/ratings.csv.gz",
}
TIMED = {
    "MovieTweetings": "movietweetings/ratings.dat",
    "ML-1M likes": "ml-1m-likes/clicks.parquet",
    "Online Retail": "online-retail/purchases.parquet",
    "ML-100K": "ml-100k/u.data",
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "Beauty": "beauty/clicks.parquet",
    "Sports": "sports/clicks.parquet",
}
TIMED_SPLITS = [
    *(f"{name}, future" for name in TIMED if name not in ("Beauty", "Sports")),
    "Online Retail, again",
    *(f"{name}, last" for name in TIMED),
]
PUBLISHED_NEXT = {
    "Beauty": "eSASRec 0.0928 / 0.0523; WEARec 0.1016 / 0.0599",
    "Sports": "SASRec 0.0569 / 0.0314; eSASRec 0.0560 / 0.0323",
}
FEATURES = {"ML-100K": ("u.item", "u.user"), "ML-1M": ("movies.dat", "users.dat")}
LIST_MODELS = ["Recommender", "EASE", "SLIM", "RP3beta", "GraphFilter", "ImplicitALS", "BPR"]
# Each newcomer gives five stars to these MovieLens films, and hopes for more of the genre.
NEWCOMERS = {
    "Horror": [1258, 1982, 1347, 1997, 1407],
    "Children": [1, 364, 588, 595, 1022],
    "Romance": [597, 539, 339, 357, 1088],
    "Animation": [5618, 3000, 5971],
    "Western": [1201, 1209, 599, 3681],
    "Drama": [7327, 3503, 1232, 6643],
}

Row = dict[str, Any]


def chosen(model: cf.Recommender) -> str:
    used = model.trials_[model.trials_.weight > 0]
    return ", ".join(f"{row.weight:.0%} {row.model.partition('(')[0]}" for row in used.itertuples())


def peak_memory() -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB"


def timed_fit(train: cf.Ratings) -> tuple[cf.Recommender, Row]:
    started = time.process_time()
    model = cf.Recommender().fit(train)
    return model, {
        "Fit, CPU time": duration(time.process_time() - started),
        "Peak memory": peak_memory(),
    }


def newcomer_time(model: cf.Recommender) -> str:
    """From five clicks to a list, with `fold_in`."""
    times = []
    for first in range(0, 100, 5):
        started = time.process_time()
        model.fold_in([(-1, item) for item in model.item_ids_[first : first + 5]]).recommend(-1)
        times.append(time.process_time() - started)
    return duration(median(times))


def dislikes_per_liking(model: cf.Model, test: cf.Ratings) -> float:
    found = model.recommend(n=10)[["user", "item"]].merge(test.to_frame()).rating
    return (found <= 2).sum() / (found >= 4).sum()


def rated(name: str) -> Row:
    train, test = cf.random_split(cf.read_ratings(HOME / RATED[name]), 0.2, random_state=0)
    model, popularity = cf.Recommender().fit(train), cf.Popularity().fit(train)
    return {
        "NDCG@10": cf.evaluate_ranking(model, test, relevant_from=4).ndcg,
        "Popularity's": cf.evaluate_ranking(popularity, test, relevant_from=4).ndcg,
        "Dislikes": dislikes_per_liking(model, test) / dislikes_per_liking(popularity, test),
        "RMSE": cf.evaluate(model, test).rmse,
        "Blend": chosen(model),
    }


def clicks(name: str) -> Row:
    folder, published = PUBLISHED[name]
    train, test = (cf.read_ratings(HOME / folder / f"{part}.txt") for part in ("train", "test"))
    model, cost = timed_fit(train)
    scores = cf.evaluate_ranking(model, test, n=20)
    return {
        "Recall@20": scores.recall,
        "NDCG@20": scores.ndcg,
        "Published Recall@20": published,
        **cost,
        "A newcomer's list": newcomer_time(model),
        "Blend": chosen(model),
    }


def timed_log(name: str) -> pd.DataFrame:
    """With no ratings, quantities or returns, by time, and with equal times in a random order."""
    log = cf.read_ratings(HOME / TIMED[name]).to_frame(events=True)
    log = log[log.weight > 0] if "weight" in log else log
    log = log[["user", "item", "time"]].sample(frac=1, random_state=0)
    return log.sort_values("time", kind="stable")


def timed_cut(log: pd.DataFrame, kind: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    if kind == "last":
        is_test = ~log.duplicated("user", keep="last") & log.duplicated("user", keep=False)
    elif kind == "future":
        is_test = log.time > log.time.quantile(0.9)
    else:
        is_test = log.time > log.time.max() - pd.Timedelta(days=28)
    train, test = log[~is_test], log[is_test]
    return train, test[test.user.isin(train.user)]


def ndcg_of_own_counts(train: pd.DataFrame, test: pd.DataFrame) -> float:
    """Each user's list is what they have had most often, and then the best sellers."""
    counts = pd.crosstab(train.user, train["item"])
    scores = counts + counts.sum() / len(train)
    wanted = test.drop_duplicates(["user", "item"]).groupby("user")
    return np.mean([ndcg_of_one_list(scores.loc[u].nlargest(10).index, own) for u, own in wanted])


def timed(name: str) -> Row:
    data, kind = name.split(", ")
    train, test = timed_cut(timed_log(data), kind)
    model = cf.Recommender(split="last-n" if kind == "last" else "auto")
    rivals = {
        "Without time": cf.Recommender(split="random"),
        "Transitions": cf.Transitions(),
        "What followed": cf.Transitions(
            window=0.25, backward=0, source_damping=0, target_damping=0, recency=8
        ),
        "Trending": cf.Popularity(half_life=7),
    }
    row: Row = {
        label: cf.evaluate_ranking(each.fit(train), test, include_seen=kind == "again").ndcg
        for label, each in ({"Recommender": model} | rivals).items()
    }
    own_counts = ndcg_of_own_counts(train, test) if kind == "again" else np.nan
    return row | {"Own counts": own_counts, "Blend": chosen(model)}


def next_item(name: str) -> Row:
    train, test = timed_cut(timed_log(name), "last")
    earlier, last_but_one = timed_cut(train, "last")
    model, cost = timed_fit(cf.Ratings.from_frame(train))
    models = {"Trained": model, "Folded in": cf.Recommender().fit(earlier).fold_in(last_but_one)}
    scores = {way: cf.evaluate_ranking(each, test) for way, each in models.items()}
    row = {way: f"{each.recall:.4f} / {each.ndcg:.4f}" for way, each in scores.items()}
    return row | {"Published": PUBLISHED_NEXT[name]} | cost


def others(name: str) -> Row:
    log = cf.read_ratings(HOME / OTHERS[name]).to_frame()[["user", "item"]]
    train, test = cf.random_split(cf.Ratings.from_frame(log), 0.2, random_state=0)
    test = test.to_frame()
    test = test[test.user.isin(test.user.drop_duplicates().sample(frac=1, random_state=0)[:5000])]
    models = [cf.Recommender(), cf.ItemKNN(), cf.UserKNN(), cf.Popularity()]
    scores = {type(m).__name__: cf.evaluate_ranking(m.fit(train), test, n=20).ndcg for m in models}
    return scores | {"Blend": chosen(models[0])}


def newcomers(genre: str) -> Row:
    films = pd.read_csv(HOME / "ml-latest-small" / "movies.csv", index_col="movieId")
    model = cf.Recommender().fit(cf.read_ratings(HOME / RATED["ml-latest-small"]))
    grown = model.fold_in([(-1, film, 5) for film in NEWCOMERS[genre]])
    listed = films.loc[grown.recommend(-1)["item"]]
    return {
        "Films rated": len(NEWCOMERS[genre]),
        "Of that genre": int(listed.genres.str.contains(genre).sum()),
        "Fewest ratings": int(model.item_counts_[np.isin(model.item_ids_, listed.index)].min()),
        "First in the list": listed.title.iloc[0],
    }


def similar(name: str) -> Row:
    file = HOME / RATED[name]
    model = cf.Recommender().fit(cf.read_ratings(file))
    if name == "ML-1M":
        options: Row = {"sep": "::", "engine": "python", "encoding": "latin-1", "header": None}
        films = pd.read_csv(file.with_name("movies.dat"), index_col=0, **options)
    else:
        films = pd.read_csv(file.with_name("movies.csv"), index_col=0)
    titles, genres = films.iloc[:, 0], films.iloc[:, 1].str.get_dummies("|")
    pairs = model.similar_items(model.item_ids_[model.item_counts_ >= 10])
    own, other = (genres.loc[pairs[side]].to_numpy() for side in ("item", "neighbor"))
    return {
        "Shared genres": ((own & other).sum(axis=1) / (own | other).sum(axis=1)).mean(),
        "Nearest to Toy Story": "; ".join(titles[model.similar_items(1, n=4).neighbor]),
    }


def by_genre_popularity(model: cf.Recommender, films: Any) -> Any:
    """The films, by the number of rows that a regression on their genres predicts."""
    features, counts = model.feedback_.item_features, model.item_counts_
    assert features is not None
    is_genre = [not name.startswith(("decade", "year", "release")) for name in features.names]
    genres = np.column_stack([features.matrix[:, is_genre].toarray(), np.ones(len(counts))])
    effects = np.linalg.lstsq(genres[counts > 0], counts[counts > 0])[0]
    scores = pd.Series(genres @ effects, model.item_ids_)
    return scores[films].sort_values(ascending=False, kind="stable").index


def ndcg_of_one_list(ranked: Any, wanted: pd.DataFrame) -> float:
    gains = 1 / np.log2(2 + np.arange(10))
    found = wanted["item"].map(dict(zip(ranked, gains, strict=False))).groupby(wanted.user)
    return (found.sum() / gains.cumsum()[found.size().clip(upper=10) - 1]).mean()


def arrivals(name: str) -> Row:
    data, as_clicks, _ = name.partition(" as clicks")
    file = HOME / RATED[data]
    films, people = (file.with_name(each) for each in FEATURES[data])
    old, new = (part.to_frame() for part in cf.item_split(cf.read_ratings(file)))
    shelf, newcomers = (
        new["item"].unique(),
        old.user.drop_duplicates().sample(frac=0.1, random_state=0),
    )
    train, later = old[~old.user.isin(newcomers)], old[old.user.isin(newcomers)]
    new = new[~new.user.isin(newcomers)]
    if as_clicks:
        train, later, new = (each[["user", "item"]] for each in (train, later, new))
    else:
        later, new = later[later.rating >= 4], new[new.rating >= 4]
    model = cf.Recommender(split="random").fit(train, item_features=films, user_features=people)
    scores, rng = cf.evaluate_ranking(model, new, candidates=shelf), np.random.default_rng(0)
    return {
        "Shelf: Recall@10": scores.recall,
        "NDCG@10": scores.ndcg,
        "By genre popularity": ndcg_of_one_list(by_genre_popularity(model, shelf), new),
        "By chance": np.mean([ndcg_of_one_list(rng.permutation(shelf), new) for _ in range(50)]),
        "Share of ordinary lists": model.recommend()["item"].isin(shelf).mean(),
        "New users: NDCG@10": cf.evaluate_ranking(model, later).ndcg,
        "The most popular": ndcg_of_one_list(train["item"].value_counts().index, later),
    }


def added(name: str) -> Row:
    log = cf.Ratings.from_frame(cf.read_ratings(HOME / RATED["ML-1M"]).to_frame()[["user", "item"]])
    train, test = cf.random_split(log, 0.2, random_state=0)
    old, new = cf.item_split(train)
    wanted, kind = test.to_frame(), getattr(cf, name)
    row: Row = {}
    is_new = wanted["item"].isin(new.item_ids)
    models = {"added": kind().fit(old).add_items(ratings=new), "trained": kind().fit(train)}
    for way, model in models.items():
        found = wanted.merge(model.recommend(n=20), how="left")["rank"].notna()
        row |= {f"Those films, {way}": found[is_new].mean(), f"All films, {way}": found.mean()}
    return dict(sorted(row.items(), reverse=True))


def scale(name: str) -> Row:
    model, cost = timed_fit(cf.make_ratings(20_000_000, n_items=17_770))
    return cost | {"Split": model.split_, "Blend": chosen(model)}


PARTS = {
    rated: (
        RATED,
        "## Ratings\n\nA random fifth is the test set, and its ratings of 4 and up should be "
        "found. Dislikes is the number of listed test films rated 2 or less for each one rated 4 "
        "or more, as a share of that number for `Popularity`.",
    ),
    clicks: (
        PUBLISHED,
        "## Published click splits\n\nEvery item that the user has no training row for is ranked. "
        "A newcomer's list is the median CPU time to fold in five clicks and list ten items.",
    ),
    timed: (
        TIMED_SPLITS,
        "## What people do next\n\nNDCG@10, with ratings, quantities and returns dropped. *Future* "
        "tests on the latest tenth of the rows, and *last* on each user's last row, with "
        '`split="last-n"`. *Again* tests on the last 28 days, and lists may hold what the user '
        "has. Only users who are in training are scored. For the future of ML-100K and "
        "ml-latest-small those are under a hundred, so chance plays a large part in these two "
        'rows.\n\nWithout time is `Recommender(split="random")`. The last three are '
        "simple rules: what most often came right after the user's last item, "
        "`Popularity(half_life=7)`, and what the user has had most often. The times of Beauty "
        "and Sports are only places in a sequence, so what is trending there is just popular.",
    ),
    next_item: (
        PUBLISHED_NEXT,
        "## Against published sequence models\n\nRecall@10 / NDCG@10 on each user's last row, "
        "among all items. The published models keep the last row but one for validation, so the "
        "fair column is the one where it is only folded in. Their figures are from the eSASRec "
        "paper's repository, and WEARec's from a public re-run of its code.",
    ),
    others: (
        OTHERS,
        "## Other sets, with the ratings dropped\n\nNDCG@20 on a random fifth, for at most 5,000 "
        "users.",
    ),
    newcomers: (
        NEWCOMERS,
        "## Newcomers\n\nEach gives five stars to a few films of one genre in ml-latest-small, is "
        "folded in, and gets a list of ten. The dramas are art-house films that few have rated. "
        "Fewest ratings is the count of the list's least rated film. This is no blind test: the "
        "rules for short histories and rare items were made with such newcomers in view.",
    ),
    similar: (
        ["ml-latest-small", "ML-1M"],
        "## Similar items\n\nThe mean Jaccard index of the genres of a film with at least ten "
        "ratings and each of its ten nearest. The model is not given the genres, but its rule for "
        "similar items was chosen by this measure, on ml-latest-small, ML-100K and MovieTweetings.",
    ),
    arrivals: (
        [data + form for data in FEATURES for form in ("", " as clicks")],
        "## New arrivals and new users\n\nEvery row of a tenth of the films and of a "
        "tenth of the users is held out, and the model knows those by their features alone. The "
        "shelf ranks the held-out films among themselves, and the share is how much they fill of "
        "ordinary lists of ten. Ratings of 4 and up should be found or, as clicks, every row. "
        'Those rows are from all times, so the model has `split="random"`.',
    ),
    added: (
        LIST_MODELS,
        "## Added items\n\nML-1M as clicks, with a random fifth as the test set. A tenth of the "
        "films are either trained with the rest, or given to `add_items` with their training rows "
        "afterwards. Each figure is the share of the test rows that lists of 20 find.",
    ),
    scale: (
        ["20 million ratings"],
        "## Scale\n\nGenerated ratings with times, on 17,770 items. The memory includes the data.",
    ),
}


def run(part: Any, names: Any) -> None:
    """Each row in a process of its own, so that its peak memory is its own."""
    rows = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in names:
            rows.append({"": name, **pool.submit(part, name).result()})
            print(rows[-1], file=sys.stderr)
    KEPT.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_json(KEPT / f"{part.__name__}.json", orient="records")


if __name__ == "__main__":
    blocks: list[str | pd.DataFrame] = []
    for part, (names, method) in PARTS.items():
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            run(part, names)
        if (file := KEPT / f"{part.__name__}.json").exists():
            blocks += [method, pd.DataFrame(json.loads(file.read_text()))]
    if len(blocks) == 2 * len(PARTS):
        write_page(
            "lists",
            "Recommender with no arguments",
            "python -m experiments.lists",
            "Its rules and defaults were chosen on validation cuts of the training sets. The "
            "machine was busy, so times are CPU times: the sum over both threads, in one run.",
            *blocks,
            "MovieLens is from GroupLens (Harper & Konstan 2015), FilmTrust from Guo et al. "
            "(2013), MovieTweetings from Dooms et al. (2013), and Epinions from that site. The "
            "Gowalla (Liang et al. 2016) and Yelp splits are those of Wang et al. (2019), and that "
            "of ML-1M as clicks is from Mao et al. (2021). Online Retail is from Chen et al. "
            "(2012), and Beauty and Sports are Amazon reviews (McAuley et al. 2015), as prepared "
            "by Zhou et al. (2020).",
        )
