"""Time every public method of every model, and every command, on a small and a large set.

python -m experiments.methods [MODEL...]

It needs CFNUMBA_DATA. With names, it prints the times of those models and records nothing.
"""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import cfnumba as cf
from cfnumba.models.registry import MODELS
from experiments.pages import duration, write_page

DATA = {"FilmTrust": "filmtrust/ratings.txt", "Epinions": "epinions/ratings.csv.gz"}
BULK, PAIRS_IN_BULK = 200, 20_000
ENOUGH_SECONDS, MOST_CALLS = 0.15, 31


def timed(call: Callable[[Any], Any], arguments: Sequence[Any]) -> str:
    """The median of calls with one argument after another, after a first that is not counted."""
    laps: list[float] = []
    try:
        while len(laps) < 2 or (len(laps) <= MOST_CALLS and sum(laps[1:]) < ENOUGH_SECONDS):
            started = time.perf_counter()
            call(arguments[len(laps) % len(arguments)])
            laps.append(time.perf_counter() - started)
    except cf.ParameterError:  # The model has no such method.
        return ""
    return duration(median(laps[1:]))


class Requests:
    """What is asked of each model: the same users, items and new rows."""

    def __init__(self, ratings: cf.Ratings) -> None:
        rng, frame = np.random.default_rng(0), ratings.to_frame()
        self.users = rng.choice(ratings.user_ids, BULK, replace=False).tolist()
        self.items = rng.choice(frame["item"], BULK).tolist()
        self.pairs = frame[["user", "item"]].assign(item=rng.permutation(frame["item"]))
        rows = frame.sample(5 * BULK, random_state=0)[["item", "rating"]]
        self.rows = rows.assign(user=[f"visitor {n // 5}" for n in range(len(rows))])
        self.visits = [visit for _, visit in self.rows.groupby("user")]
        self.arrivals = self.rows.assign(item=self.rows["user"], user=self.users * 5)

    def one_at_a_time(self, model: cf.Model) -> dict[str, str]:
        histories = [dict(zip(each["item"], each["rating"], strict=True)) for each in self.visits]
        pairs = list(zip(self.users, self.items, strict=True))
        return {
            "recommend": timed(model.recommend, self.users),
            "as arrays": timed(lambda user: model.recommend(user, as_frame=False), self.users),
            "from a history": timed(
                lambda h: model.recommend(history=h, as_frame=False), histories
            ),
            "predict": timed(lambda pair: model.predict([pair]), pairs),
            "explain": timed(lambda pair: model.explain(*pair), pairs),
            "similar_items": timed(model.similar_items, self.items),
            "similar_users": timed(model.similar_users, self.users),
            "user_vectors": timed(model.user_vectors, self.users),
            "fold_in": timed(model.fold_in, self.visits),
            "add_items": timed(lambda rows: model.add_items(ratings=rows), [self.arrivals[:5]]),
        }

    def in_bulk(self, model: cf.Model, file: Path) -> dict[str, str]:
        pairs = self.pairs[:PAIRS_IN_BULK]
        return {
            "recommend": timed(model.recommend, [self.users]),
            "from histories": timed(lambda rows: model.recommend(history=rows), [self.rows]),
            "predict": timed(model.predict, [pairs]),
            "score": timed(model.score, [pairs.assign(rating=3)]),
            "similar_items": timed(model.similar_items, [self.items]),
            "similar_users": timed(model.similar_users, [self.users]),
            "item_vectors": timed(lambda _: model.item_vectors(), [None]),
            "fold_in": timed(model.fold_in, [self.rows]),
            "add_items": timed(lambda rows: model.add_items(ratings=rows), [self.arrivals]),
            "save": timed(model.save, [file]),
            "load_model": timed(cf.load_model, [file]),
        }


def model_tables(ratings: cf.Ratings, names: list[str], folder: Path) -> list[pd.DataFrame]:
    requests, singles, bulks = Requests(ratings), [], []
    days = np.random.default_rng(0).integers(1000, size=len(ratings))
    dated = cf.Ratings.from_frame(ratings.to_frame().assign(time=10**9 + 86_400 * days))
    for name in names:
        kind = MODELS[name]
        row = {"Model": f"`{kind.__name__}`"}
        try:
            kind().fit(cf.make_ratings(2_000))  # This loads the kernels.
            started = time.perf_counter()
            model = kind().fit(dated if kind.needs_time else ratings)
        except cf.LimitError:
            bulks.append(row | {"fit": "too large"})
            continue
        row_of_fit = row | {"fit": duration(time.perf_counter() - started)}
        singles.append(row | requests.one_at_a_time(model))
        bulks.append(row_of_fit | requests.in_bulk(model, folder / "timed.cfm"))
        print(*singles[-1].values(), "|", *bulks[-1].values(), sep=", ", file=sys.stderr)
    return [pd.DataFrame(rows).fillna("") for rows in (singles, bulks)]


def command_times(path: Path, ratings: cf.Ratings, folder: Path) -> dict[str, str]:
    """Each is a new process with a warm kernel cache. `tune` and `profile` are given one model."""
    requests, program = Requests(ratings), Path(sys.executable).with_name("cfnumba")
    user, item = requests.users[0], requests.items[0]
    requests.visits[0].to_csv(folder / "visit.csv", index=False)
    requests.arrivals.to_csv(folder / "arrivals.csv", index=False)
    requests.pairs[:PAIRS_IN_BULK].to_csv(folder / "pairs.csv", index=False)
    (folder / "study.toml").write_text(f"data = '{path}'\nmodels = ['baseline', 'svd']\n")
    commands = {
        "`info`": ["info", path],
        "`fit --model svdpp`": ["fit", path, "--model", "svdpp", "--out", "m.cfm"],
        "`recommend`, one user": ["recommend", "m.cfm", user],
        "`recommend --ratings --why`": ["recommend", "m.cfm", "--ratings", "visit.csv", "--why"],
        f"`recommend --out`, {BULK} users": [
            *("recommend", "m.cfm", *requests.users, "--out", "lists.parquet")
        ],
        "`explain`": ["explain", "m.cfm", user, item],
        "`similar`": ["similar", "m.cfm", item],
        f"`predict`, {PAIRS_IN_BULK:,} pairs": ["predict", "m.cfm", "pairs.csv"],
        "`add-items`": ["add-items", "m.cfm", "--ratings", "arrivals.csv", "--out", "n.cfm"],
        "`compare`, two models": ["compare", path, "--models", "baseline,svd", "--out", "{out}"],
        "`run`, two models": ["run", "study.toml", "--out", "{out}"],
        "`report`": ["report", "run-0"],
        "`tune`, 3 trials of `svd`": ["tune", path, "--models", "svd", "--trials", "3"],
        "`profile`, of `svd`": ["profile", path, "--models", "svd", "--out", "{out}"],
    }

    def run(arguments: list[Any], lap: int) -> float:
        words = [str(each).replace("{out}", f"{arguments[0]}-{lap}") for each in arguments]
        started = time.perf_counter()
        subprocess.run([program, *words], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started

    return {
        name: duration(median(run(arguments, lap) for lap in range(3)))
        for name, arguments in commands.items()
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", cf.Notice)
    parts: list[str | pd.DataFrame] = []
    commands = {}
    for title, file in DATA.items():
        ratings = cf.read_ratings(path := Path(os.environ["CFNUMBA_DATA"], file).resolve())
        with TemporaryDirectory() as folder:
            singles, bulks = model_tables(ratings, sys.argv[1:] or list(MODELS), Path(folder))
            commands[title] = {} if sys.argv[1:] else command_times(path, ratings, Path(folder))
        size = (
            f"{len(ratings):,} ratings by {ratings.n_users:,} users of {ratings.n_items:,} items."
        )
        parts += [f"## {title}", size, "One request:", singles, "In bulk:", bulks]
    if not sys.argv[1:]:
        method = (
            "Models have their defaults, and no code was tuned for speed on these two sets. "
            f"A time is the median of up to {MOST_CALLS} calls after a first one, or of fewer once "
            f"they have taken {ENOUGH_SECONDS} s; `fit` is timed once, and each command thrice. "
            "A list has ten items, and a history or a new item has five ratings. In bulk, a call "
            f"is for {BULK} users or items, or {PAIRS_IN_BULK:,} pairs. An empty cell is a method "
            "that the model doesn't offer. [What remains slow](../docs/performance.md#requests). "
            "Neither set has times, so a model that needs them gets random dates. "
            "FilmTrust is from Guo et al. (2013)."
        )
        table = pd.DataFrame(commands).rename_axis("Command").reset_index()
        title = "Every method and command"
        write_page(
            "methods", title, "python -m experiments.methods", method, *parts, "## Commands", table
        )
