"""SVD++, item kNN and reading a file against Surprise, which runs on one thread."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import surprise

import cfnumba as cf
from cfnumba.files.datasets import dataset_file
from experiments.peers.race import THREADS, Lap, Race, Split, mean_epoch, timed

SIMILARITY = {"name": "pearson_baseline", "shrinkage": 100, "user_based": False}


def races(split: Split) -> Iterator[Race]:
    # One epoch each, since Surprise would need a quarter of an hour for a fit.
    ours = partial(mean_epoch, cf.SVDpp(n_factors=50, n_epochs=1), split)
    yield Race("SVD++, first epoch, 50 factors", "Surprise", ours, partial(_svdpp, split), 3)

    job = "ItemKNN (pearson_baseline, k = 40), fit and predict"
    yield Race(job, "Surprise", partial(_our_knn, split), partial(_their_knn, split), 3)

    file = dataset_file("ml-1m")
    ours, theirs = partial(_our_reading, file), partial(_their_reading, file)
    yield Race("Reading ratings.dat", "Surprise", ours, theirs, 5)


def _trainset(split: Split) -> surprise.Trainset:
    rows = split.train.to_frame()[["user", "item", "rating"]]
    reader = surprise.Reader(rating_scale=split.train.scale)
    return surprise.Dataset.load_from_df(rows, reader).build_full_trainset()


def _testset(split: Split) -> list[tuple[int, int, float]]:
    return list(split.test.to_frame()[["user", "item", "rating"]].itertuples(index=False))


def _svdpp(split: Split) -> Lap:
    model = surprise.SVDpp(n_factors=50, n_epochs=1, cache_ratings=True, random_state=0)
    seconds, _ = timed(model.fit, _trainset(split))
    return Lap(seconds, split.rmse([each.est for each in model.test(_testset(split))]))


def _our_knn(split: Split) -> Lap:
    model = cf.ItemKNN(similarity="pearson_baseline", shrinkage=100, k=40, n_jobs=THREADS)
    seconds, predictions = timed(lambda: model.fit(split.train).predict(split.test))
    return Lap(seconds, split.rmse(predictions))


def _their_knn(split: Split) -> Lap:
    model = surprise.KNNBaseline(k=40, sim_options=SIMILARITY, verbose=False)
    train, test = _trainset(split), _testset(split)
    seconds, predictions = timed(lambda: model.fit(train).test(test))
    return Lap(seconds, split.rmse([each.est for each in predictions]))


def _our_reading(file: Path) -> Lap:
    seconds, ratings = timed(cf.read_ratings, file)
    return Lap(seconds, f"{ratings.n_ratings:,} ratings")


def _their_reading(file: Path) -> Lap:
    reader = surprise.Reader(line_format="user item rating timestamp", sep="::")
    seconds, ratings = timed(
        lambda: surprise.Dataset.load_from_file(str(file), reader).build_full_trainset()
    )
    return Lap(seconds, f"{ratings.n_ratings:,} ratings")
