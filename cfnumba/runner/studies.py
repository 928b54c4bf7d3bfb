"""Running a study from start to finish, from an experiment or as `compare` sets it up."""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from cfnumba.errors import notify
from cfnumba.files.netflix import write_qualifying
from cfnumba.files.writing import OutputFolder, Place
from cfnumba.progress import announce, stage
from cfnumba.runner import store
from cfnumba.runner.commands import (
    ALL,
    RUNS,
    Models,
    command_line,
    feature_flags,
    fresh_folder,
    portable,
    preset,
    reader_flags,
    require_extra,
    slug,
)
from cfnumba.runner.dispatch import Resources, carry_out
from cfnumba.runner.experiment import (
    DataTable,
    Experiment,
    FeaturesTable,
    as_table,
    check_experiment,
    data_sets,
    load_metrics,
    read_experiment,
)
from cfnumba.runner.folds import cut_data
from cfnumba.runner.model_spec import Point, expand_grids, suited
from cfnumba.runner.own_code import digest
from cfnumba.runner.records import Run
from cfnumba.runner.sources import found_from
from cfnumba.runner.store import StoredStudy
from cfnumba.runner.tasks import Task, plan_study
from cfnumba.runner.tuning import N_NEARBY
from cfnumba.runner.worker import Worker

KOREN = "koren"
"""Names the study of Koren's findings, which comes with cfnumba."""


class StudyResult(pd.DataFrame):
    """A row for each run. A notebook shows its report, and what is made of it is a plain frame."""

    _metadata: ClassVar = ["stored"]
    stored: StoredStudy

    def figures(self) -> dict[str, Any]:
        """The report's Matplotlib figures by name. A notebook shows them all."""
        from cfnumba.runner.report.pages import Gallery  # Matplotlib is slow to import.

        return Gallery(self.stored)

    def comparisons(self) -> pd.DataFrame:
        """A row for each test of a model against the reference, or else against the best."""
        from cfnumba.runner.report.findings import comparisons, findings_of

        return comparisons(findings_of(self.stored))

    def _repr_html_(self) -> str:
        from cfnumba.runner.report.pages import notebook_page

        return notebook_page(self.stored, super()._repr_html_() or "")


def run_experiment(
    experiment: Place | Mapping[str, Any],
    data: Any = None,
    out: Place | None = None,
    *,
    split: str | None = None,
    jobs: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    reading: Mapping[str, Any] | None = None,
    item_features: Any = None,
    user_features: Any = None,
    publish: Place | None = None,
) -> StudyResult:
    """Run a study, store its runs and write its report. Runs that are stored are not repeated.

    Parameters
    ----------
    experiment
        An experiment file, a dict with the same keys, or "koren" for the comparisons of his paper.
    data
        Data in place of the experiment's own: a path, a data set's name or ratings, or a list
        of those.
    out
        The study's folder. By default it is under runs/.
    split
        A kind of split, such as "random", in place of the experiment's own [split].
    jobs
        Threads for each run. By default, every core.
    workers
        How many runs go at once, each in a process of its own.
    scheduler
        The address of a Dask scheduler, whose workers then do the runs.
    reading
        Options for `read_ratings`.
    item_features, user_features
        Features in place of the experiment's own, as in `compare`.
    publish
        A second folder, for only what people read: README.md, its figures and summary.csv.

    Returns
    -------
    DataFrame
        A row for each run. `attrs["folder"]` and `attrs["report"]` are paths, and `figures()`
        draws the report's figures.

    Examples
    --------
    >>> import tempfile
    >>> experiment = {"models": [{"model": "baseline", "grid": {"reg_user": [1, 10]}}]}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     runs = cf.run_experiment(experiment, cf.make_ratings(2000), out)
    >>> runs["reg_user"].tolist()
    [1, 10]
    """
    features = {"item_features": item_features, "user_features": user_features}
    replaced = {} if split is None else {"split": {"kind": split}}
    if isinstance(experiment, Mapping):
        origin, folder, name = "The experiment", Path(), "study"
        checked = check_experiment({**experiment, **replaced}, origin)
        command = "cfnumba.run_experiment({...})"
    else:
        file = Path(experiment).expanduser()
        if str(experiment) == KOREN and not file.is_file():
            file = Path(__file__).with_name("koren.toml")
        origin, folder, name = str(file), file.parent, file.stem
        checked = read_experiment(file, **replaced)
        places = [place for each in data_sets(data) if (place := portable(each))]
        options = {"data": places, **reader_flags(reading), "split": split, "out": portable(out)}
        options |= feature_flags(features, portable)
        options |= {"jobs": jobs, "workers": workers if workers != 1 else None}
        command = command_line("run", portable(experiment), **options, publish=portable(publish))
    checked = _with_data(checked, folder, data, reading or {})
    checked = load_metrics(_with_features(checked, folder, features), folder)
    points = expand_grids(checked, origin, folder)
    resources = Resources(jobs, workers, scheduler)
    return run_study(checked, points, name, command, out, resources, publish=publish)


def _with_data(
    experiment: Experiment, folder: Path, data: Any, reading: Mapping[str, Any]
) -> Experiment:
    tables = [
        t.model_copy(update={"source": found_from(folder, t.source)}) for t in experiment.data
    ]
    if data is not None:
        options = tables[0] if len(tables) == 1 else DataTable()
        tables = [
            options.model_copy(update={"source": s, "generator": {}}) for s in data_sets(data)
        ]
    tables = [table.model_copy(update={"reader": {**table.reader, **reading}}) for table in tables]
    files = ("test", "validation")
    splits = [
        split.model_copy(update={key: found_from(folder, getattr(split, key)) for key in files})
        for split in experiment.split
    ]
    return experiment.model_copy(update={"data": tables, "split": splits})


def _with_features(experiment: Experiment, folder: Path, given: Mapping[str, Any]) -> Experiment:
    tables = {
        key: table.model_copy(update={"source": found_from(folder, table.source)})
        for key, table in experiment.features.items()
    }
    for key, each in given.items():
        if each is not None:
            tables[key] = FeaturesTable(**{"source": None, **as_table(each)})
    return experiment.model_copy(update=tables)


def run_study(
    experiment: Experiment,
    points: list[Point],
    name: str,
    command: str,
    out: Place | None,
    resources: Resources,
    *,
    resumes: bool = True,
    only_suited: bool = False,
    publish: Place | None = None,
) -> StudyResult:
    """The one path that every study takes.

    With `resumes` and no `out`, the same study comes back to the same folder. `only_suited` passes
    over, without a word, the models that are meant for another kind of data.
    """
    resources.check()
    if experiment.tune and experiment.tune.trials > N_NEARBY:
        require_extra("tune", "optuna", "Tuning")
    if out is not None:
        store.open_for_study(out)
    if publish is not None:
        OutputFolder(publish).check("summary.csv", "figures/*")
    cuts = cut_data(experiment)
    points = suited(points, cuts[0].summary) if only_suited else points
    study, tasks = plan_study(experiment, points, cuts, resources.jobs)
    earlier: list[Path] = []  # Versions of this study, which may hold runs that it needs.
    if out is None and resumes:
        out = RUNS / f"{slug(name)}-{digest(study.model_dump(mode='json'))[:8]}"
        earlier = sorted(RUNS.glob(f"{slug(name)}-????????"))
    folder = store.open_for_study(fresh_folder(name) if out is None else out)
    if experiment.qualifying:
        folder.check("qualifying/*")
    with folder.locked():
        store.save(
            folder, study.model_copy(update={"title": study.title or name, "command": command})
        )
        missing = {key: task for key, task in tasks.items() if not _recover(task, folder, earlier)}
        if done := len(tasks) - len(missing):
            announce(
                f"Runs already stored in {folder.path}: {done:,}. Left to do: {len(missing):,}."
            )
        _do(missing, Worker(cuts), resources, folder)
        return _finish(folder, publish)


def _do(tasks: dict[str, Task], worker: Worker, resources: Resources, folder: OutputFolder) -> None:
    # Fold by fold, so that each fold is made once and its runs can share work.
    in_order = sorted(tasks.values(), key=lambda task: (task.cut, task.blank.fold))
    outcomes = carry_out(in_order, worker, resources)
    with stage("Runs", len(tasks)) as advance, closing(outcomes):
        for run, predictions in outcomes:
            if (netflix := worker.cuts[tasks[run.key].cut].netflix) and predictions is not None:
                with tempfile.TemporaryDirectory() as scratch:
                    write_qualifying(draft := Path(scratch, "x"), netflix, predictions)
                    folder.write(_predictions_file(tasks[run.key]), draft.read_bytes())
            store.save(folder, run)
            announce(f"{tasks[run.key].name}: {_in_brief(run)}")
            advance(1)


def _recover(task: Task, folder: OutputFolder, earlier: Iterable[Path]) -> bool:
    """Whether the folder has the task's finished run, if need be from an earlier folder."""
    if task.scoring.qualifying and not (folder.path / _predictions_file(task)).is_file():
        return False
    for place in folder.path, *earlier:
        with suppress(store.DamagedRecordError):
            if (run := store.load_run(place, task.blank.key)) and run.status == "done":
                if place != folder.path:
                    store.save(folder, run)
                return True
    return False


def _predictions_file(task: Task) -> str:
    return f"qualifying/{slug(task.name)}-{task.blank.key}.txt"


def _in_brief(run: Run) -> str:
    if run.status != "done":
        return run.status
    figure = "".join(f"{key.upper()} {run.metrics[key]:.4f}, " for key in list(run.metrics)[:1])
    whole = f"{run.total_seconds:,.1f} s and {run.peak_memory_mb:,} MB in all"
    return f"{figure}fitted in {run.fit_seconds:.2f} s ({whole})"


def _finish(folder: OutputFolder, publish: Place | None) -> StudyResult:
    from cfnumba.runner.report import publish_report, write_report  # Matplotlib is slow to import.

    stored = store.load_study(folder.path)
    for name, table in stored.csv_files().items():
        folder.write(name, table)
    with stage("Writing the report"):
        page = write_report(folder.path)
        if publish is not None:
            publish_report(folder.path, publish)
    for status in "left out", "failed":
        for problem in stored.problems(status):
            notify(f"{status.capitalize()}: {problem}")
    frame = StudyResult(stored.to_frame())
    frame.stored = stored
    frame.attrs |= {"folder": str(folder.path), "report": str(page)}
    return frame


def compare(
    data: Any = None,
    models: Models = None,
    *,
    item_features: Any = None,
    user_features: Any = None,
    test: Any = None,
    new_items: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    out: Place | None = None,
    reading: Mapping[str, Any] | None = None,
    allow_cold: bool = False,
    allow_seen: bool = False,
) -> StudyResult:
    """Train models with their defaults on one split, and measure their errors, lists and speed.

    Parameters
    ----------
    data
        A path, a data set's name or ratings. By default, generated ratings.
    models
        Names with commas between, "all", or a list of names, estimators and [[models]] tables.
        By default, the quick models that suit the data.
    item_features, user_features
        What `read_features` gives or takes, or a dict of its options with the file as "source".
        The models that can use them are marked "+ features", and the others run without.
    test
        The test ratings. By default a random tenth is held out, unless the data comes split.
    new_items
        Hold out a tenth of the items whole instead, which only their features then describe.
    seed
        Of the split and of the models.
    jobs
        Threads for each fit. By default, every core.
    out
        The study's folder. By default it is a new one under runs/.
    reading
        Options for `read_ratings`.
    allow_cold, allow_seen
        Score a test set that is nearly all unknown, or that was largely trained on.

    Returns
    -------
    DataFrame
        A row for each model, as from `run_experiment`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     runs = cf.compare(cf.make_ratings(2000), "baseline,popularity", out=out)
    >>> runs[["rmse", "ndcg"]].notna().to_numpy().tolist()
    [[True, True], [False, True]]
    """
    allowed = {"allow_cold": allow_cold or None, "allow_seen": allow_seen or None}
    features = {"item_features": item_features, "user_features": user_features}
    split = {"test": test, "kind": "new-items" if new_items else None, **allowed}
    experiment = preset("compare", data, models, seed, reading, split, **features)
    names = ",".join(t.model if isinstance(t.model, str) else "…" for t in experiment.models)
    command = command_line(
        "compare",
        portable(data),
        **feature_flags(features, portable),
        test=portable(test),
        new_items=new_items or None,
        **reader_flags(reading),
        models=models if models is None or models == ALL else names,
        **allowed,
        seed=seed or None,
        jobs=jobs,
        out=portable(out),
    )
    points = expand_grids(experiment, "compare", Path())
    resources, only_suited = Resources(jobs), models is None
    return run_study(
        experiment,
        points,
        "compare",
        command,
        out,
        resources,
        resumes=False,
        only_suited=only_suited,
    )
