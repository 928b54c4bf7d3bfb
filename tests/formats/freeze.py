"""Write the samples of a new format version, from generated ratings.

python -m tests.formats.freeze
"""

import json
from pathlib import Path

import pandas as pd

import cfnumba as cf
from cfnumba.models.core.storage import FORMAT_VERSION
from cfnumba.models.registry import MODELS
from cfnumba.runner.store import load_study

HOME = Path(__file__).parent
SMALL = {"n_factors": 3, "n_epochs": 5, "k": 6, "n_samples": 2, "n_bins": 3}
UNRATED = 1000
STUDY = {
    "title": "A frozen study",
    "data": {"generator": {"n_ratings": 3000}},
    "metrics": ["curves", "ranking", "top_k"],
    "models": ["baseline", {"model": "svd", "n_epochs": 3, "grid": {"n_factors": [2, 4]}}],
}


def answers(model):
    """What a model says of known and unknown ids, before and after a fold-in."""
    users, items = model.user_ids_.tolist(), model.item_ids_.tolist()
    pairs = [(user, item) for user in [*users[:3], "nobody"] for item in [*items[:4], "nothing"]]
    grown = model.fold_in([("new", items[0], 5), ("new", items[1], 1), ("new", items[2], 4)])
    return {
        "predictions": model.predict(pairs, clip=False).tolist(),
        "listed scores": model.recommend(users[:3], n=3).score.tolist(),
        "folded in": grown.predict([("new", item) for item in items[3:8]], clip=False).tolist(),
        "history": model.history_.train_rmse.tolist(),
    }


def later_answers(model):
    """What version 1 could not be asked: about an added item, and one that has only features."""
    users = model.user_ids_.tolist()
    features = pd.DataFrame({"item": ["added"], "kind": ["odd"], "size": [3.5]})
    ratings = [(users[0], "added", 5), (users[1], "added", 2)]
    grown = model.add_items(features if model.uses_features else None, ratings)
    pairs = [(user, item) for user in users[2:5] for item in ("added", UNRATED)]
    return {"added items": grown.predict(pairs, clip=False).tolist()}


def features_of(frame):
    items, users = [*sorted(set(frame.item)), UNRATED], sorted(set(frame.user))
    kinds, sizes = ["even", "odd"] * len(items), [1.5 * n for n in range(len(items))]
    return {
        "item_features": pd.DataFrame({"item": items, "kind": kinds[: len(items)], "size": sizes}),
        "user_features": pd.DataFrame({"user": users, "club": [len(user) % 2 for user in users]}),
    }


def as_log(frame):
    """With repeats, returns and weights for events."""
    log = pd.concat([frame, frame[::3], frame[::7]], ignore_index=True).drop(columns="rating")
    log["time"] += pd.to_timedelta(log.index, "h")
    log["event"] = ["buy"] * (len(log) - 20) + ["return"] * 20
    return cf.Ratings.from_frame(log, event_weights={"buy": 2, "return": -2})


def study_figures(folder):
    runs = load_study(folder).to_frame()
    return runs[["rmse", "mae", "ndcg", "fit_seconds"]].to_dict("list")


def small_model(kind):
    takes = kind().get_params()
    settings = SMALL | {"members": [cf.SVD(n_factors=3, n_epochs=5), cf.Baseline()]}
    return kind(**{name: value for name, value in settings.items() if name in takes})


if __name__ == "__main__":
    (folder := HOME / f"version-{FORMAT_VERSION}").mkdir()
    frame = cf.make_ratings(250, n_users=25, n_items=20).to_frame()
    frame["user"] = "user " + frame.user.astype(str)
    frame.loc[::20, "rating"] = pd.NA
    expected = {}
    for name, kind in MODELS.items():
        model = small_model(kind)
        model.fit(frame, **(features_of(frame) if model.uses_features else {}))
        model.save(folder / f"{name}.cfm")
        expected[f"{name}.cfm"] = answers(model) | later_answers(model)
    for name in "recommender", "transitions":
        model = MODELS[name](half_life=300)
        model.fit(as_log(frame), **(features_of(frame) if model.uses_features else {}))
        model.save(folder / f"{name}.log.cfm")
        expected[f"{name}.log.cfm"] = answers(model) | later_answers(model)
    cf.run_experiment(STUDY, out=folder / "study")
    for made_from_it in (folder / "study").rglob("*"):
        if made_from_it.is_file() and made_from_it.suffix != ".json":
            made_from_it.unlink()
    expected["study"] = study_figures(folder / "study")
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
