"""Models and reading a file against Surprise, which runs on one thread."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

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

    yield from default_races()


def default_races() -> Iterator[Race]:
    """Each side with its own defaults, on ML-100K."""
    folds = [Split(*fold) for fold in cf.load_folds("ml-100k")]
    for name, ours, theirs in (
        ("NMF", cf.NMF(), surprise.NMF(random_state=0)),
        ("CoClustering", cf.CoClustering(), surprise.CoClustering(random_state=0)),
        ("z-score UserKNN", cf.UserKNN(center="zscore"), surprise.KNNWithZScore(verbose=False)),
    ):
        # A neighbour model does most of its work when it predicts.
        is_knn = isinstance(ours, cf.UserKNN)
        yield Race(
            f"{name}, defaults, {'fit and predict' if is_knn else 'fit'}: mean of ML-100K's folds",
            "Surprise",
            partial(_our_folds, ours, folds, time_predictions=is_knn),
            partial(_their_folds, theirs, folds, time_predictions=is_knn),
            1 if is_knn else 3,
        )


def trainset_of(ratings: cf.Ratings) -> surprise.Trainset:
    rows = ratings.to_frame()[["user", "item", "rating"]]
    reader = surprise.Reader(rating_scale=ratings.scale)
    return surprise.Dataset.load_from_df(rows, reader).build_full_trainset()


def testset_of(ratings: cf.Ratings) -> list[tuple[int, int, float]]:
    return list(ratings.to_frame()[["user", "item", "rating"]].itertuples(index=False))


def _our_folds(model: cf.Model, folds: list[Split], *, time_predictions: bool) -> Lap:
    seconds, rmses = 0.0, []
    for train, test in folds:
        seconds += timed(model.set_params(n_jobs=THREADS).fit, train)[0]
        seconds += timed(model.predict, test)[0] if time_predictions else 0
        rmses.append(cf.evaluate(model, test).rmse)
    return Lap(seconds / len(folds), f"RMSE {fmean(rmses):.4f}")


def _their_folds(model: surprise.AlgoBase, folds: list[Split], *, time_predictions: bool) -> Lap:
    seconds, rmses = 0.0, []
    for train, test in folds:
        seconds += timed(model.fit, trainset_of(train))[0]
        predicting, predictions = timed(model.test, testset_of(test))
        seconds += predicting if time_predictions else 0
        rmses.append(surprise.accuracy.rmse(predictions, verbose=False))
    return Lap(seconds / len(folds), f"RMSE {fmean(rmses):.4f}")


def _svdpp(split: Split) -> Lap:
    model = surprise.SVDpp(n_factors=50, n_epochs=1, cache_ratings=True, random_state=0)
    seconds, _ = timed(model.fit, trainset_of(split.train))
    return Lap(seconds, split.rmse([each.est for each in model.test(testset_of(split.test))]))


def _our_knn(split: Split) -> Lap:
    model = cf.ItemKNN(similarity="pearson_baseline", shrinkage=100, k=40, n_jobs=THREADS)
    seconds, predictions = timed(lambda: model.fit(split.train).predict(split.test))
    return Lap(seconds, split.rmse(predictions))


def _their_knn(split: Split) -> Lap:
    model = surprise.KNNBaseline(k=40, sim_options=SIMILARITY, verbose=False)
    train, test = trainset_of(split.train), testset_of(split.test)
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
