"""`profile`: where each model's time and memory go, and what more threads gain."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from sklearn.base import clone

from cfnumba.checks import Count, check_value
from cfnumba.errors import DataError, DivergenceError, LimitError, notify
from cfnumba.files.writing import OutputFolder, Place
from cfnumba.jit.threads import thread_count, use_threads
from cfnumba.models.core.model import Model
from cfnumba.models.core.sharing import SharedWork
from cfnumba.progress import compile_time, stage
from cfnumba.runner.commands import Models, fresh_folder, preset
from cfnumba.runner.folds import Fold, cut_data
from cfnumba.runner.machine import this_machine, watch_memory
from cfnumba.runner.measuring import timed_fit
from cfnumba.runner.model_spec import expand_grids, suited
from cfnumba.runner.store import as_csv
from cfnumba.runner.worker import warm_up

_Counts = Annotated[list[Count], Field(min_length=1)] | None

_STEP = "step: "
_COLUMNS = [
    *("model", "n_factors", "threads", "compile_seconds", "preparation_seconds", "n_epochs"),
    *("epoch_seconds", "epoch_iqr_seconds", "ratings_per_second", "fit_seconds", "speed_up"),
    "peak_memory_mb",
]


def profile(
    data: Any = None,
    models: Models = None,
    *,
    item_features: Any = None,
    user_features: Any = None,
    factors: Sequence[int] | None = None,
    threads: Sequence[int] | None = None,
    n_epochs: int | None = None,
    out: Place | None = None,
    reading: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Measure where each model's time and memory go, on `compare`'s training split.

    Parameters
    ----------
    data, models, item_features, user_features, reading
        As in `compare`.
    factors
        Numbers of factors, for the models that have any. By default, each model's own.
    threads
        Numbers of threads. By default, 1 and every core.
    n_epochs
        For the models that train in epochs. By default, each model's own.
    out
        The folder for `profile.csv` and `profile.png`. By default it is a new one under runs/.

    Returns
    -------
    DataFrame
        A row for each fit. `attrs["folder"]` says where the files are.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     fits = cf.profile(cf.make_ratings(2000), "baseline", threads=[1], out=out)
    >>> fits["speed_up"].tolist()
    [1.0]
    """
    for name, counts in ("factors", factors), ("threads", threads):
        check_value("profile", name, list(counts) if np.iterable(counts) else counts, _Counts)
    check_value("profile", "n_epochs", n_epochs, Count | None)
    if out is not None:
        OutputFolder(out).check("profile.csv", "profile.png")
    features = {"item_features": item_features, "user_features": user_features}
    experiment = preset("profile", data, models, 0, reading, {"allow_cold": True}, **features)
    points = expand_grids(experiment, "profile", Path())
    (folds,) = cut_data(experiment)
    fold, thread_counts = next(iter(folds)), _thread_counts(threads)
    rows = []
    for point in suited(points, folds.summary) if models is None else points:
        seen = fold.seen_by(point.uses_features)
        for model in _sized(point.model, factors, n_epochs):
            rows += _profile_one(point.variant.name, model, seen, thread_counts)
    if not rows:
        raise DataError(f"None of these models can be fitted on {folds.summary.name}.")
    frame = pd.DataFrame(rows).astype({"n_factors": "Int64"})
    frame = frame[_COLUMNS].join(frame.filter(like=_STEP))
    about = {"data": folds.summary.name, "synthetic": folds.summary.synthetic}
    frame = frame.assign(**about, n_rows=len(fold.train), cpu=this_machine().cpu)
    frame.attrs |= {"folder": str(_write(frame, out)), "data": folds.summary.describe()}
    return frame


def as_tables(fits: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A profile cut in two for a screen: the costs, and the steps of the preparation."""
    return fits[_COLUMNS], fits[_COLUMNS[:3]].join(_steps(fits))


def _steps(fits: pd.DataFrame) -> pd.DataFrame:
    return fits.filter(like=_STEP).rename(columns=lambda name: name.removeprefix(_STEP))


def _thread_counts(asked: Sequence[int] | None) -> list[int]:
    counts = set()
    for wanted in asked or (1, -1):
        with use_threads(wanted):
            counts.add(granted := thread_count())
        if granted < wanted:
            notify(f"Only {granted} threads can run here, not {wanted}.")
    return sorted(counts)


def _sized(model: Model, factors: Sequence[int] | None, n_epochs: int | None) -> list[Model]:
    takes = model.get_params()
    epochs = {"n_epochs": n_epochs} if n_epochs and "n_epochs" in takes else {}
    sizes = [{"n_factors": n} for n in factors] if factors and "n_factors" in takes else [{}]
    return [clone(model).set_params(**epochs, **size) for size in sizes]


def _profile_one(name: str, model: Model, fold: Fold, threads: list[int]) -> list[dict[str, Any]]:
    """A row for each number of threads, or none and a note."""
    try:
        with stage(name):
            rows = [_measure(model, fold, count) for count in threads]
    except (DataError, LimitError, DivergenceError) as error:
        notify(f"Left out: {name}: {error}")
        return []
    timed = "epoch_seconds" if rows[0]["n_epochs"] else "fit_seconds"
    return [{"model": name, **row, "speed_up": rows[0][timed] / row[timed]} for row in rows]


def _measure(unfitted: Model, fold: Fold, threads: int) -> dict[str, Any]:
    model, compiled_before = clone(unfitted).set_params(n_jobs=threads), compile_time.seconds
    warm_up(model, fold, None, threads)
    with watch_memory() as peak:
        fit = timed_fit(model, fold, SharedWork())
    epochs = model.history_["seconds"]
    factors = model.get_params().get("n_factors")
    return {
        "n_factors": factors if isinstance(factors, int | np.integer) else None,
        "threads": threads,
        "compile_seconds": compile_time.seconds - compiled_before,
        "preparation_seconds": fit["fit_seconds"] - epochs.sum(),
        "n_epochs": len(epochs),
        "epoch_seconds": epochs.median(),
        "epoch_iqr_seconds": epochs.quantile(0.75) - epochs.quantile(0.25),
        "ratings_per_second": (fold.train.n_ratings or len(fold.train))
        / (fit["epoch_seconds"] or fit["fit_seconds"]),
        "fit_seconds": fit["fit_seconds"],
        "peak_memory_mb": peak.megabytes,
        **{_STEP + step.name: step.seconds for step in fit["preparation"]},
    }


def _write(frame: pd.DataFrame, out: Place | None) -> Path:
    from cfnumba.runner.report.charts import draw_profile  # Matplotlib is slow to import.

    folder = OutputFolder(fresh_folder("profile") if out is None else out)
    folder.write("profile.csv", as_csv(frame))
    folder.write("profile.png", draw_profile(frame, _steps(frame)))
    return folder.path
