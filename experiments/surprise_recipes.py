"""Check the recipes of docs/surprise.md against Surprise, and record how far apart they are.

    python -m experiments.surprise_recipes [WORD ...]

With words, only the recipes that hold one of them are run, and nothing is recorded.
"""

import re
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import surprise
from sklearn.base import clone

import cfnumba as cf
from cfnumba.arrays import Doubles, Flags
from cfnumba.models.koren.driver import schedule
from experiments.pages import write_page
from experiments.peers.against_surprise import testset_of, trainset_of
from experiments.peers.race import Split

PAGE = Path(__file__).parents[1] / "docs" / "surprise.md"
N_SEEDS = 5
SAME = 1e-4

_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
_RECIPE = re.compile(r"^# (\w+\(.*\))\n(cf\..*)$", re.MULTILINE)


class Recipe(NamedTuple):
    theirs: str
    ours: str


def read_recipes() -> tuple[list[Recipe], dict[str, Any]]:
    """The page's recipes, and the names that they use."""
    code = "\n".join(_BLOCK.findall(PAGE.read_text("utf-8").partition("## Recipes")[2]))
    names = {"cf": cf}
    exec(_RECIPE.sub("", code), names)
    return [Recipe(*pair) for pair in _RECIPE.findall(code)], names


class Fold:
    def __init__(self, split: Split) -> None:
        self.train, self.test = split
        self.trainset, self.testset = trainset_of(self.train), testset_of(self.test)

    def ours(self, model: cf.Model) -> Doubles:
        return model.fit(self.train).predict(self.test)

    def theirs(self, algorithm: surprise.AlgoBase) -> Doubles:
        algorithm.verbose = False
        return np.array([each.est for each in algorithm.fit(self.trainset).test(self.testset)])

    def rmse(self, predictions: Doubles) -> Any:
        return np.sqrt(np.mean((predictions - self.test.values) ** 2, axis=-1))

    def inner_pairs(self) -> list[tuple[int, int] | None]:
        """The test pairs in Surprise's inner ids, or None where it knows no such user or item."""
        users, items = (self.inner_ids(side) for side in ("user", "item"))
        return [
            (users[user], items[item]) if user in users and item in items else None
            for user, item, _ in self.testset
        ]

    def inner_ids(self, side: str) -> dict[Any, int]:
        if side == "user":
            return {self.trainset.to_raw_uid(u): u for u in self.trainset.all_users()}
        return {self.trainset.to_raw_iid(i): i for i in self.trainset.all_items()}

    def our_codes(self, side: str) -> Any:
        """For each of Surprise's inner ids, its place in our arrays."""
        ids = self.train.user_ids if side == "user" else self.train.item_ids
        return pd.Index(ids).get_indexer(list(self.inner_ids(side)))


# The page says why each recipe differs. These remove those causes from Surprise, so that whatever
# is left would show a cause that the page has missed. Each returns predictions, NaN for a pair
# that it leaves out.


def knn_aligned(fold: Fold, theirs: Any, ours: Any, predictions: Doubles) -> Doubles:
    """With our similarities, but for msd; and without fallbacks and ties for the last place."""
    side = "user" if theirs.sim_options["user_based"] else "item"
    if ours.similarity != "msd":
        shrinkage = 0 if ours.shrinkage == "auto" else ours.shrinkage
        options = {"min_support": ours.min_support, "baseline": ours.baseline}
        matrix = cf.similarity_matrix(
            fold.train, by=side, similarity=ours.similarity, k=None, shrinkage=shrinkage, **options
        )
        codes = fold.our_codes(side)
        theirs.compute_similarities = lambda: matrix.toarray()[np.ix_(codes, codes)].astype(float)
        predictions = fold.theirs(theirs)
    raters = {y: [x for x, _ in ratings] for y, ratings in theirs.yr.items()}

    def is_clear(pair: tuple[int, int]) -> bool:
        x, y = theirs.switch(*pair)
        best = np.sort(theirs.sim[x, raters[y]])[::-1]
        best = best[best > 0]
        k = theirs.k
        return len(best) > 0 and (len(best) <= k or best[k] < best[k - 1] * (1 - 1e-5))

    clear: Flags = np.array([pair is not None and is_clear(pair) for pair in fold.inner_pairs()])
    return np.where(clear, predictions, np.nan)


def slope_one_aligned(fold: Fold, theirs: Any) -> Doubles:
    """With the user's mean taken over the items that take part."""

    def predict(u: int, i: int) -> float:
        ratings = [r for j, r in fold.trainset.ur[u] if theirs.freq[i, j]]
        return theirs.estimate(u, i) - theirs.user_mean[u] + np.mean(ratings or [np.nan])

    predictions = [predict(*pair) if pair else np.nan for pair in fold.inner_pairs()]
    return np.clip(predictions, *fold.train.scale)


def co_clustering_aligned(fold: Fold, theirs: Any, ours: Any) -> Doubles:
    """From our starting clusters."""
    rng, sides = np.random.default_rng(ours.random_state), iter(["user", "item"])

    class OurStart(np.random.RandomState):
        def randint(self, n_clusters: int, size: int) -> Any:
            return rng.integers(n_clusters, size=size, dtype=np.int32)[fold.our_codes(next(sides))]

    theirs.random_state = OurStart()
    return np.where([pair is None for pair in fold.inner_pairs()], np.nan, fold.theirs(theirs))


def pair_by_pair(fold: Fold, theirs: Any, ours: cf.Model) -> dict[str, object]:
    if isinstance(theirs, surprise.CoClustering):
        aligned = co_clustering_aligned(fold, theirs, ours)
        expected = np.nan_to_num(aligned, nan=fold.trainset.global_mean)
    else:
        aligned = expected = fold.theirs(theirs)
    if isinstance(theirs, surprise.SlopeOne):
        aligned = slope_one_aligned(fold, theirs)
    elif hasattr(theirs, "sim"):
        aligned = knn_aligned(fold, theirs, ours, expected)
    found = fold.ours(ours)
    gaps = np.abs(found - expected)
    return {
        "Surprise's RMSE": fold.rmse(expected),
        "Ours": fold.rmse(found),
        "Same predictions": f"{np.mean(gaps < SAME):.1%}",
        "Mean gap": gaps.mean(),
        "Pairs kept once aligned": f"{np.mean(~np.isnan(aligned)):.1%}",
        "Largest gap once aligned": f"{np.nanmax(np.abs(found - aligned)):.6f}",
    }


def their_seeds(fold: Fold, theirs: Any) -> Doubles:
    """A row of predictions for each seed. What takes no seed draws from NumPy's global one."""
    runs = []
    for seed in range(N_SEEDS):
        np.random.seed(seed)  # noqa: NPY002
        runs.append(fold.theirs(theirs))
    return np.array(runs)


def our_seeds(fold: Fold, ours: cf.Model) -> Doubles:
    seeds = range(4 * N_SEEDS)
    return np.array([fold.ours(clone(ours).set_params(random_state=seed)) for seed in seeds])


def spread(rmses: Doubles) -> str:
    return f"{rmses.mean():.4f} ± {rmses.std(ddof=1) / len(rmses) ** 0.5:.4f}"


def over_seeds(fold: Fold, theirs: Any, ours: cf.Model) -> dict[str, object]:
    expected, found = their_seeds(fold, theirs), our_seeds(fold, ours)
    row = {
        "Surprise's RMSE": spread(fold.rmse(expected)),
        "Ours": spread(fold.rmse(found)),
        "Mean gap": np.abs(found[:N_SEEDS] - expected).mean(),
        "Mean gap between Surprise's own seeds": np.abs(np.diff(expected, axis=0)).mean(),
    }
    if isinstance(theirs, surprise.SVD | surprise.SVDpp) and getattr(theirs, "biased", True):
        usual_start = our_seeds(fold, clone(ours).set_params(baseline=None))
        row["Ours, with biases from `Baseline()`"] = spread(fold.rmse(usual_start))
    if isinstance(theirs, surprise.SVDpp):
        with patch.object(schedule, "WAVE_SIZE_WITH_SUMS", 1):
            row["Ours, one user at a time"] = spread(fold.rmse(our_seeds(fold, ours)))
    return row


def main(words: list[str]) -> None:
    fold = Fold(Split(*cf.load_folds("ml-100k")[0]))
    recipes, names = read_recipes()
    exact, random = [], []
    for recipe in recipes:
        if words and not any(word in recipe.theirs for word in words):
            continue
        ours, label = eval(recipe.ours, names), {"Recipe for": f"`{recipe.theirs}`"}
        is_random = "random_state" in ours.get_params()
        if is_random:
            random.append(label | over_seeds(fold, eval(recipe.theirs, vars(surprise)), ours))
        if not is_random or isinstance(ours, cf.CoClustering):
            exact.append(label | pair_by_pair(fold, eval(recipe.theirs, vars(surprise)), ours))
    if words:
        print(*(pd.DataFrame(rows).to_string() for rows in (exact, random)), sep="\n")
        return
    write_page(
        "surprise",
        "The recipes against Surprise",
        "python -m experiments.surprise_recipes",
        f"[The recipes](../docs/surprise.md#recipes) and Surprise {version('scikit-surprise')}, "
        "on the fold u1 of MovieLens 100K (GroupLens). A gap is the difference between the two "
        "predictions for a test pair, in stars.",
        "## Pair by pair",
        f"Predictions are the same if their gap is under {SAME:g}. The last two columns check "
        "that the recipes' page names every cause of a gap. There Surprise is *aligned*: it is "
        "given our similarities (except for `msd`) or our Slope One mean, and pairs are left out "
        "if they have an unknown id, no neighbour, or a tie for the last neighbour. "
        "`CoClustering` starts from our clusters throughout this table.",
        pd.DataFrame(exact),
        "## Over random seeds",
        f"The mean and its standard error, over {N_SEEDS} of Surprise's seeds and "
        f"{4 * N_SEEDS} of ours. The last two columns change one thing in our recipe.",
        pd.DataFrame(random),
    )


if __name__ == "__main__":
    main(sys.argv[1:])
