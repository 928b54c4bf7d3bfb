"""`profile`: where an epoch's time goes, and how it grows with settings, rows and threads."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import Field

from cfnumba.checks import Count, NonNegative, check_value
from cfnumba.errors import DataError, DivergenceError, LimitError, ParameterError, notify
from cfnumba.files.writing import OutputFolder, Place
from cfnumba.jit.threads import thread_count, use_threads
from cfnumba.models.core.model import Model, Side
from cfnumba.models.koren.sgd_model import SGDModel
from cfnumba.models.lists.recommender import Recommender
from cfnumba.models.neighbors.similarities import SimilarityChoice, similarity_matrix
from cfnumba.progress import stage
from cfnumba.runner.commands import (
    Models,
    command_line,
    feature_flags,
    fresh_folder,
    listed,
    portable,
    preset,
    reader_flags,
)
from cfnumba.runner.folds import Fold, cut_data
from cfnumba.runner.machine import this_machine
from cfnumba.runner.model_spec import Point, as_json, build_model, expand_grids, shown, unwrapped
from cfnumba.runner.profile_case import Case
from cfnumba.runner.store import as_cell, as_csv

_Counts = Annotated[list[Count], Field(min_length=1)] | None
_Settings = dict[str, Annotated[list[Any], Field(min_length=1)]]

_QUICK_EPOCHS = 4


class SimilarityMatrix(Model):
    """`similarity_matrix` as a fit, so that it can be swept and timed beside the models."""

    similarity: SimilarityChoice = "cosine"
    by: Side = "item"
    k: Count | None = 300
    shrinkage: NonNegative = 0.0

    needs_ratings: ClassVar[bool] = False
    predicts_ratings: ClassVar[bool] = False

    def fit(self, X: Any, y: Any = None, **_: Any) -> Self:
        similarity_matrix(X, **self.get_params(deep=False))
        self.history_ = pd.DataFrame({"seconds": []})
        return self


def profile(
    data: Any = None,
    models: Models = None,
    *,
    item_features: Any = None,
    user_features: Any = None,
    settings: Mapping[str, Sequence[Any]] | None = None,
    factors: Sequence[int] | None = None,
    rows: Sequence[int] | None = None,
    threads: Sequence[int] | None = None,
    n_epochs: int | None = None,
    repeats: int = 3,
    out: Place | None = None,
    reading: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Measure where each model's time and memory go, on `compare`'s training split.

    Parameters
    ----------
    data, item_features, user_features, reading
        As in `compare`.
    models
        As in `compare`, or "similarity" for `similarity_matrix`. By default, Koren's models for
        four epochs, and that.
    settings
        Values for any parameters, such as {"k": [100, 300]}, for the models that have them.
    factors, n_epochs
        Short for the settings `n_factors` and, with one value, `n_epochs`.
    rows
        Numbers of training rows, which are drawn at random. By default, all.
    threads
        Numbers of threads. By default, 1 and every core.
    repeats
        How many times each fit is timed.
    out
        The folder for the table, its figure and its page. By default it is a new one under runs/.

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
    from cfnumba.runner.report import profile_page  # Matplotlib is slow to import.

    for name, counts in ("factors", factors), ("rows", rows), ("threads", threads):
        check_value("profile", name, list(counts) if np.iterable(counts) else counts, _Counts)
    check_value("profile", "n_epochs", n_epochs, Count | None)
    check_value("profile", "repeats", repeats, Count)
    check_value("profile", "settings", settings, _Settings | None)
    if out is not None:
        OutputFolder(out).check("profile.csv", "profile.png")
    features = {"item_features": item_features, "user_features": user_features}
    experiment = preset(
        "profile", data, _tables(models), 0, reading, {"allow_cold": True}, **features
    )
    points = expand_grids(experiment, "profile", Path())
    (folds,) = cut_data(experiment)
    fold = next(iter(folds))
    if models is None:
        points, n_epochs = _usual(points, fold), n_epochs or _QUICK_EPOCHS

    _check_settable(settings or {}, points)
    swept: dict[str, Sequence[Any]] = {}
    if factors is not None:
        swept["n_factors"] = list(factors)
    if n_epochs is not None:
        swept["n_epochs"] = [n_epochs]
    swept |= settings or {}
    cases = list(_cases(points, swept, _sizes(fold, rows), _thread_counts(threads)))
    if not (cases := _measure(cases, repeats)):
        raise DataError(f"None of these models can be fitted on {folds.summary.name}.")

    fits = _as_frame(cases, [name for name, values in swept.items() if len(values) > 1])
    fits["data"], fits["synthetic"] = folds.summary.name, folds.summary.synthetic
    fits["cpu"] = this_machine().cpu
    folder = OutputFolder(fresh_folder("profile") if out is None else out)
    fits.attrs |= {"folder": str(folder.path), "data": folds.summary.describe(), "repeats": repeats}
    names = [each if isinstance(each, str) else "…" for each in listed(models)]
    lists = {"factors": factors, "rows": rows, "threads": threads}
    command = command_line(
        "profile",
        portable(data),
        **reader_flags(reading),
        **feature_flags(features, portable),
        models=None if models is None else _joined(names),
        set=[f"{name}={_joined(values)}" for name, values in (settings or {}).items()],
        **{name: _joined(values) for name, values in lists.items() if values is not None},
        epochs=n_epochs,
        repeats=repeats,
        out=portable(out),
    )
    folder.write("profile.csv", as_csv(fits))
    figure = folder.write("profile.png", profile_page.draw(fits))
    folder.write("README.md", profile_page.as_markdown(fits, command, figure.name))
    return fits


def _joined(values: Iterable[Any]) -> str:
    """As the command line takes them, where it can."""
    return ",".join(str(as_cell(as_json(each))) for each in values)


def _tables(models: Models) -> list[Any]:
    names = listed(models) if models is not None else [*listed(None), "similarity"]
    matrices = {"model": SimilarityMatrix, "label": "similarity"}
    return [matrices if each == "similarity" else each for each in names]


def _usual(points: list[Point], fold: Fold) -> list[Point]:
    """Koren's models or, on clicks, the single ones that suit them. Then any that use features."""

    def is_usual(model: Model) -> bool:
        if fold.train.n_ratings:
            return isinstance(model, SGDModel | SimilarityMatrix)
        return not isinstance(model, Recommender)

    possible = (point for point in points if not point.model._data_problem(fold.train))
    return [point for point in possible if is_usual(point.model) or point.uses_features]


def _parameters(point: Point) -> set[str]:
    return unwrapped(point.model).get_params(deep=False).keys() - {"n_jobs"}


def _check_settable(settings: Mapping[str, Any], points: list[Point]) -> None:
    known = {name for point in points for name in _parameters(point)}
    for name in settings.keys() - known:
        choices = ", ".join(sorted(known))
        raise ParameterError(f"None of these models has {name!r} to set. Use one of: {choices}.")


def _cases(
    points: list[Point], swept: Mapping[str, Sequence[Any]], sizes: list[Fold], threads: list[int]
) -> Iterator[Case]:
    """Each model at every combination of the settings that it has, the sizes and the threads."""
    for point in points:
        grid = {name: values for name, values in swept.items() if name in _parameters(point)}
        for values in itertools.product(*grid.values()):
            setting = dict(zip(grid, values, strict=True))
            model = build_model({"model": unwrapped(point.model), **setting})
            cells = {name: as_cell(shown(value)) for name, value in setting.items()}
            for number, (size, count) in enumerate(itertools.product(sizes, threads)):
                fold = size.seen_by(point.uses_features)
                yield Case(point.variant.name, cells, model, fold, count, warms_up=number == 0)


def _sizes(fold: Fold, asked: Sequence[int] | None) -> list[Fold]:
    n_rows = len(fold.train)
    if asked is None:
        return [fold]
    if max(asked) > n_rows:
        notify(f"There are only {n_rows:,} training rows, not {max(asked):,}.")
    return [fold.sampled(size) for size in sorted({min(each, n_rows) for each in asked})]


def _thread_counts(asked: Sequence[int] | None) -> list[int]:
    counts = set()
    for wanted in (1, -1) if asked is None else asked:
        with use_threads(wanted):
            counts.add(granted := thread_count())
        if granted < wanted:
            notify(f"Only {granted} threads can run here, not {wanted}.")
    return sorted(counts)


def _measure(cases: list[Case], repeats: int) -> list[Case]:
    """Those that can be fitted. They take turns, there and back, so a slow spell hits all alike."""
    with stage("Fits", len(cases) * (repeats + 1)) as advance:
        for turn, measure in enumerate([*[Case.time] * repeats, Case.inspect]):
            for case in cases[:: -1 if turn % 2 else 1]:
                try:
                    with stage(case.name):
                        measure(case)
                except (DataError, LimitError, DivergenceError) as error:
                    notify(f"Left out: {case.name}: {error}")
                    cases = [each for each in cases if each is not case]
                advance(1)
    return cases


def _as_frame(cases: list[Case], varied: list[str]) -> pd.DataFrame:
    fits = pd.DataFrame(
        {"model": case.name, **case.setting, **case.costs(), **_against_others(case, cases)}
        for case in cases
    )
    varied = [name for name in varied if name in fits]
    for name in "n_factors", *varied:
        fits[name] = fits[name].convert_dtypes()  # 50, and not 50.0.
    parts = pd.DataFrame(case.parts() for case in cases)
    steps = pd.DataFrame(case.steps() for case in cases)
    in_order = list(dict.fromkeys(["model", *varied, *fits]))
    fits = pd.concat([fits[in_order], parts, steps], axis="columns")
    fits.attrs |= {"varied": varied, "parts": list(parts)}
    return fits


def _against_others(case: Case, cases: list[Case]) -> dict[str, float]:
    """An epoch is compared only with an epoch, and a whole fit with a fit, on the same rows."""
    alike = [
        each
        for each in cases
        if len(each.fold.train) == len(case.fold.train) and each.has_epochs == case.has_epochs
    ]
    on_fewest_threads = next(each for each in alike if each.unfitted is case.unfitted)
    peers = [each for each in alike if each.threads == case.threads]
    # The first model at the same settings. Its own rows meet its first one.
    firsts = (each for each in peers if each.name == peers[0].name != case.name)
    base = next((each for each in firsts if each.setting.items() <= case.setting.items()), peers[0])
    speed_up = median(on_fewest_threads.seconds) / median(case.seconds)
    return {"speed_up": speed_up, **case.ratio_to(base)}
