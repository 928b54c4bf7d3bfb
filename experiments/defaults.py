"""How the defaults do on the validation splits that they were chosen on.

    python -m experiments.defaults

Every set must be in the folder that `CFNUMBA_DATA` names. No test split is scored here.
"""

import os
from pathlib import Path

import pandas as pd

import cfnumba as cf
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.models.registry import MODELS
from experiments.pages import write_page

FILES = {
    "ML-1M": "ml-1m/ratings.dat",
    "ML-100K": "ml-100k/u1.base",
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "FilmTrust": "filmtrust/ratings.txt",
    "MovieTweetings": "movietweetings/ratings.dat",
    "Epinions": "epinions/ratings.csv.gz",
}


def validation_split(file: Path) -> tuple[cf.Ratings, cf.Ratings]:
    train = cf.read_ratings(file)
    if file.suffix != ".base":
        train, _ = cf.random_split(train, test_size=0.1, random_state=0)
    return cf.random_split(train, test_size=0.1, random_state=1)


def rmse_of(model: cf.Model, train: cf.Ratings, validation: cf.Ratings) -> float | str:
    if model._data_problem(train):
        return "no times"
    try:
        return cf.evaluate(model.fit(train), validation).rmse
    except cf.LimitError:
        return "too large"


def column_for(file: Path) -> dict[str, float | str]:
    train, validation = validation_split(file)
    others = cf.RandomRating, cf.Recommender  # One learns nothing, and the other wraps Integrated.
    kinds = [kind for kind in MODELS.values() if kind().predicts_ratings and kind not in others]
    with sharing(SharedWork()):
        rmses = {kind.__name__: rmse_of(kind(), train, validation) for kind in kinds}
    return {"Density": f"{train.n_ratings / (train.n_users + train.n_items):.1f}", **rmses}


if __name__ == "__main__":
    home = Path(os.environ["CFNUMBA_DATA"])
    table = pd.DataFrame({name: column_for(home / file) for name, file in FILES.items()})
    write_page(
        "defaults",
        "The defaults on six data sets",
        "python -m experiments.defaults",
        "Validation RMSE. A random tenth of each set is put aside as its test split (of ML-100K, "
        "u1.test), and a tenth of the rest is scored. The defaults were chosen on these very "
        "splits. Density is ratings / (users + items).",
        table.reset_index(names=""),
        "MovieLens is from GroupLens (Harper & Konstan 2015), FilmTrust from Guo et al. (2013), "
        "MovieTweetings from Dooms et al. (2013), and the last set from Epinions.",
    )
