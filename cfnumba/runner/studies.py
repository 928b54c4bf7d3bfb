"""Running an experiment from start to finish: check, plan, do what is missing, and report."""

import platform
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from cfnumba.errors import DataError, notify
from cfnumba.files.netflix import write_qualifying
from cfnumba.files.writing import OutputFolder, Place
from cfnumba.progress import announce, stage
from cfnumba.runner.commands import RUNS, command_line, fresh_folder, portable, reader_flags, slug
from cfnumba.runner.execution.dispatch import Resources, carry_out
from cfnumba.runner.execution.extras import require_extra
from cfnumba.runner.execution.worker import Worker
from cfnumba.runner.notebook import StudyResult
from cfnumba.runner.plan.experiment import Experiment, check_experiment, read_experiment
from cfnumba.runner.plan.fingerprints import digest
from cfnumba.runner.plan.folds import Folds, load_study_data
from cfnumba.runner.plan.grids import Point, expand_grids, suited
from cfnumba.runner.plan.sources import found_from
from cfnumba.runner.plan.tasks import Outcome, Plan, Task, plan_runs
from cfnumba.runner.store import folder as store
from cfnumba.runner.store.records import Run, Study


class Request(NamedTuple):
    """An experiment that has been checked, and all else that its study is made from."""

    experiment: Experiment
    points: list[Point]
    name: str
    command: str
    resources: Resources
    out: Place | None
    resumes: bool = True
    """Whether, with no `out`, the same request comes back to the same folder."""
    only_suited: bool = False
    """Whether to pass over, without a word, the models that are meant for another kind of data."""


def run_experiment(
    experiment: Place | Mapping[str, Any],
    data: Any = None,
    out: Place | None = None,
    *,
    jobs: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    reading: Mapping[str, Any] | None = None,
) -> StudyResult:
    """Run a study, store its runs and write its report. Runs that are stored are not repeated.

    Parameters
    ----------
    experiment
        An experiment file, or a dict with the same keys.
    data
        Data in place of the experiment's own: a path, a data set's name or ratings.
    out
        The study's folder. By default it is under runs/.
    jobs
        Threads for each run. By default, every core.
    workers
        How many runs go at once, each in a process of its own.
    scheduler
        The address of a Dask scheduler, whose workers then do the runs.
    reading
        Options for `read_ratings`.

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
    if isinstance(experiment, Mapping):
        origin, folder, name = "The experiment", Path(), "study"
        checked, command = check_experiment(experiment, origin), "cfnumba.run_experiment({...})"
    else:
        file = Path(experiment).expanduser()
        origin, folder, name = str(file), file.parent, file.stem
        checked = read_experiment(file)
        options = {"data": portable(data), **reader_flags(reading), "out": portable(out)}
        options |= {"jobs": jobs, "workers": workers if workers != 1 else None}
        command = command_line("run", portable(file), **options)
    checked = _with_data(checked, folder, data, reading or {})
    points = expand_grids(checked, origin, folder)
    return conduct(
        Request(checked, points, name, command, Resources(jobs, workers, scheduler), out)
    )


def _with_data(
    experiment: Experiment, folder: Path, data: Any, reading: Mapping[str, Any]
) -> Experiment:
    table, split = experiment.data, experiment.split
    changes = {"source": found_from(folder, table.source), "reader": {**table.reader, **reading}}
    if data is not None:
        changes |= {"source": data, "generator": {}}
    split = split.model_copy(
        update={name: found_from(folder, getattr(split, name)) for name in ("test", "validation")}
    )
    return experiment.model_copy(update={"data": table.model_copy(update=changes), "split": split})


def conduct(request: Request) -> StudyResult:
    """The one path that every study takes."""
    experiment = request.experiment
    request.resources.check()
    if experiment.tune:
        require_extra("tune", "optuna", "Tuning")
    if request.out is not None:
        store.open_for_study(request.out)
    folds = load_study_data(experiment.data, experiment.split)
    if experiment.qualifying and folds.qualifying is None:
        raise DataError(
            "qualifying = true needs a Netflix download with its probe.txt and qualifying.txt, "
            "and the standard split. Give such data, or leave the key out."
        )
    worker = Worker(folds)
    points = suited(request.points, folds.summary) if request.only_suited else request.points
    plan = plan_runs(experiment, points, folds, worker.fold(1), request.resources.jobs)
    on_probe = folds.netflix is not None and not folds.summary.synthetic
    study = Study(
        title=experiment.title or request.name,
        description=experiment.description,
        command=request.command,
        data=folds.summary,
        split=folds.description,
        held_out_implicit=experiment.split.held_out_implicit,
        n_seen=folds.n_seen,
        ranking=plan.scoring.ranking if "ranking" in plan.scoring.metrics else None,
        variants=plan.variants,
        published=[each.record(on_probe=on_probe) for each in experiment.published],
        notes=experiment.notes,
    )
    path, earlier = _choose_folder(request, study)
    folder = store.open_for_study(path)
    if experiment.qualifying:
        folder.check("qualifying/*")
    with folder.locked():
        store.save(folder, study)
        _do_missing(plan, folds, worker, request.resources, folder, earlier)
        return _finish(folder)


def _choose_folder(request: Request, study: Study) -> tuple[Path, list[Path]]:
    """The study's folder, and those of its earlier versions, which may hold runs that it needs."""
    if request.out is not None:
        return Path(request.out).expanduser(), []
    stem = slug(request.name)
    if not request.resumes:
        return fresh_folder(stem), []
    version = digest(study.model_dump(mode="json", exclude={"command"}))[:8]
    return RUNS / f"{stem}-{version}", sorted(RUNS.glob(f"{stem}-{'?' * len(version)}"))


def _do_missing(
    plan: Plan,
    folds: Folds,
    worker: Worker,
    resources: Resources,
    folder: OutputFolder,
    earlier: list[Path],
) -> None:
    missing = {task.blank.key: task for task in plan.tasks if not _recover(task, folder, earlier)}
    if n_stored := len(plan.tasks) - len(missing):
        announce(
            f"Runs already stored in {folder.path}: {n_stored:,}. Left to do: {len(missing):,}."
        )
    study_id = digest(platform.node(), str(folder.path.resolve()))
    outcomes = carry_out(list(missing.values()), worker, resources, study_id)
    with stage("Runs", len(missing)) as advance, closing(outcomes):
        for outcome in outcomes:
            task = missing[outcome.run.key]
            _keep(outcome, task, folds, folder)
            announce(f"{task.name}: {_in_brief(outcome.run)}")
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


def _keep(outcome: Outcome, task: Task, folds: Folds, folder: OutputFolder) -> None:
    if folds.netflix and outcome.qualifying is not None:
        with tempfile.TemporaryDirectory() as scratch:
            write_qualifying(draft := Path(scratch, "draft"), folds.netflix, outcome.qualifying)
            folder.write(_predictions_file(task), draft.read_bytes())
    store.save(folder, outcome.run)


def _predictions_file(task: Task) -> str:
    return f"qualifying/{slug(task.name)}-{task.blank.key}.txt"


def _in_brief(run: Run) -> str:
    if run.status != "done":
        return run.status
    figure = "".join(f"{key.upper()} {run.metrics[key]:.4f}, " for key in list(run.metrics)[:1])
    return f"{figure}fitted in {run.fit_seconds:.2f} s"


def _finish(folder: OutputFolder) -> StudyResult:
    from cfnumba.runner.report import write_report  # Matplotlib is slow to import.

    stored = store.load_study(folder.path)
    for name, table in stored.csv_files().items():
        folder.write(name, table)
    with stage("Writing the report"):
        page = write_report(folder.path)
    for status in "left out", "failed":
        for problem in stored.problems(status):
            notify(f"{status.capitalize()}: {problem}")
    frame = StudyResult.of(stored)
    frame.attrs |= {"folder": str(folder.path), "report": str(page)}
    return frame
