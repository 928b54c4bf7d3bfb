"""`compare`: the experiment that sets models side by side, with their defaults, on one split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cfnumba.files.writing import Place
from cfnumba.runner.commands import (
    ALL,
    Models,
    command_line,
    feature_flags,
    portable,
    preset,
    reader_flags,
)
from cfnumba.runner.dispatch import Resources
from cfnumba.runner.plan.grids import expand_grids
from cfnumba.runner.studies import StudyResult, run_study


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
