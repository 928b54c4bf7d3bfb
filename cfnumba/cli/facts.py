"""What `cfnumba info` says of ratings, of their file, and of a saved model."""

from pathlib import Path
from typing import Any

import numpy as np

from cfnumba.cli.options import FeatureTables, Reading
from cfnumba.data.ids import id_text
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import Scale
from cfnumba.errors import ParameterError
from cfnumba.files.netflix import is_netflix
from cfnumba.files.tables.ratings import inspect_ratings
from cfnumba.models.core.model import Model
from cfnumba.models.core.storage import is_model_file, load_model
from cfnumba.runner.model_spec import parameters_of, short_name
from cfnumba.runner.records import describe_value
from cfnumba.runner.sources import describe_features, load_features, load_source

Facts = dict[str, Any]
"""None is for a fact that does not apply."""

_MOST_RATED = 3


def gather_facts(
    data: str, reading: Reading, features: FeatureTables, titles: dict[str, str]
) -> Facts:
    path = Path(data).expanduser()
    if is_model_file(path):
        if features:
            raise ParameterError("A model file holds its own features. Leave these out.")
        return _of_model(load_model(path), titles)
    if not path.is_file() or is_netflix(path):
        source = load_source(data, **reading)
        return {"data": source.name, **_of_ratings(source.ratings, features, titles)}
    found = inspect_ratings(path, **reading)
    return {
        "data": data,
        "format": found.format,
        "separator": found.separator,
        "encoding": found.encoding,
        "header": found.header,
        **{f"{role}_column": name for role, name in found.columns.items()},
        "ignored_columns": ", ".join(found.ignored) or None,
        **_of_ratings(found.ratings, features, titles),
    }


def _of_ratings(ratings: Ratings, features: FeatureTables, titles: dict[str, str]) -> Facts:
    per_user, per_item = np.bincount(ratings.user_codes), np.bincount(ratings.item_codes)
    mean = float(np.nanmean(ratings.values, dtype=np.float64)) if ratings.n_ratings else None
    return {
        "synthetic": ratings.synthetic,
        **_counts(ratings.n_ratings, len(ratings), ratings.n_users, ratings.n_items, ratings.scale),
        "mean_rating": mean,
        "total_weight": None if ratings.weights is None else ratings.weights.sum(dtype=float),
        "median_per_user": float(np.median(per_user)),
        "median_per_item": float(np.median(per_item)),
        **_of_items(ratings.item_ids, per_item, titles),
        **_of_times(ratings),
        **_of_features(ratings, features),
    }


def _of_features(ratings: Ratings, tables: FeatureTables) -> Facts:
    facts: Facts = {}
    for key, table in tables.items():
        features, side = load_features(**table), key.replace("_features", "s")
        n_shared = int(np.count_nonzero(features.ids.find(getattr(ratings, side)) >= 0))
        facts[key] = describe_features(features)
        facts[f"{side}_with_features"] = n_shared
        facts[f"{side}_with_only_features"] = len(features.ids) - n_shared
    return facts


def _of_model(model: Model, titles: dict[str, str]) -> Facts:
    data = model.feedback_
    settings = (f"{name}={describe_value(value)}" for name, value in parameters_of(model).items())
    sides = {"item_features": data.item_features, "user_features": data.user_features}
    return {
        "model": short_name(model),
        **_counts(data.n_ratings, len(data), data.n_users, data.n_items, data.scale),
        **_of_items(model.item_ids_, model.item_counts_, titles),
        **{key: ", ".join(c.column for c in rows.codings) for key, rows in sides.items() if rows},
        "epochs": len(model.history_) or None,
        "parameters": ", ".join(settings) or None,
    }


def _counts(n_ratings: int, n_rows: int, n_users: int, n_items: int, scale: Scale | None) -> Facts:
    lowest, highest = scale or (None, None)
    return {
        "ratings": n_ratings,
        "implicit_pairs": n_rows - n_ratings,
        "users": n_users,
        "items": n_items,
        "density": n_rows / (n_users * n_items),
        "scale_low": lowest,
        "scale_high": highest,
    }


def _of_items(ids: np.ndarray, counts: np.ndarray, titles: dict[str, str]) -> Facts:
    """Seeing a few items by name shows at a glance whether the right column was read."""
    texts = [id_text(item) for item in ids[np.argsort(-counts, kind="stable")].tolist()]
    return {
        "most_rated": "; ".join(titles.get(text, text) for text in texts[:_MOST_RATED]),
        "items_with_titles": sum(text in titles for text in texts) if titles else None,
    }


def _of_times(ratings: Ratings) -> Facts:
    if (problem := ratings.why_no_time()) is not None:
        has_column = ratings.times is not None or ratings.time_problem is not None
        return {"time_problem": problem if has_column else None}
    seconds = ratings.seconds()
    first, last = (np.datetime64(int(end(seconds)), "s") for end in (np.nanmin, np.nanmax))
    return {"first_time": f"{first}Z", "last_time": f"{last}Z"}


def in_words(name: str, value: Any) -> str:
    """A fact as the table shows it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if name == "density":
        return f"{100 * value:.3g}%"
    if name == "separator":
        return repr(value)
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:,.5g}"
