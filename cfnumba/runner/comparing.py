"""`compare`: the experiment that sets models side by side, with their defaults, on one split."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cfnumba.checks import check_value
from cfnumba.errors import ParameterError
from cfnumba.models.registry import MODELS, SLOW_MODELS
from cfnumba.runner.commands import command_line, portable, reader_flags
from cfnumba.runner.execution.dispatch import Resources
from cfnumba.runner.plan.experiment import Experiment, Seed, check_experiment
from cfnumba.runner.plan.grids import expand_grids
from cfnumba.runner.studies import Place, Request, conduct

ALL = "all"

Models = str | Sequence[Any] | None
"""Names with commas between, or a list of names, estimators and [[models]] tables."""


def compare(
    data: Any = None,
    models: Models = None,
    *,
    test: Any = None,
    seed: int = 0,
    jobs: int | None = None,
    out: Place | None = None,
    reading: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Train the quick models, or `models`, or "all", and return a row for each.

    They are scored on `test`, or else on a random tenth of `data` (on Probe, for Netflix). The
    results go to `out`, or else to a new folder under runs/; `attrs["folder"]` says where.
    """
    experiment = preset("compare", data, models, test, seed, reading)
    names = ",".join(t.model if isinstance(t.model, str) else "…" for t in experiment.models)
    command = command_line(
        "compare",
        portable(data),
        test=portable(test),
        **reader_flags(reading),
        models=models if models is None or models == ALL else names,
        seed=seed or None,
        jobs=jobs,
        out=portable(out),
    )
    points = expand_grids(experiment, "compare", Path())
    request = Request(experiment, points, "compare", command, Resources(jobs), out)
    return conduct(request._replace(resumes=False, only_suited=models is None))


def preset(
    origin: str, data: Any, models: Models, test: Any, seed: int, reading: Mapping[str, Any] | None
) -> Experiment:
    """The experiment behind `compare`, whose data and split `tune` and `profile` use too."""
    check_value(origin, "seed", seed, Seed)
    tables = [model if isinstance(model, dict) else {"model": model} for model in _listed(models)]
    content = {
        "title": "Models compared",
        "data": {"source": data, "reader": dict(reading or {})},
        "split": {"seed": int(seed)} if test is None else {"test": test},
        "seeds": [int(seed)],
        "models": [{"optional": True, **table} for table in tables],
    }
    return check_experiment(content, origin)


def _listed(models: Models) -> list[Any]:
    if models is None or models == ALL:
        return [name for name in MODELS if models == ALL or name not in SLOW_MODELS]
    if isinstance(models, str):
        models = list(dict.fromkeys(filter(None, map(str.strip, models.split(",")))))
    if not isinstance(models, Sequence) or not models:
        raise ParameterError(f"Give a list of models, or {ALL!r}. There are: {', '.join(MODELS)}.")
    return list(models)
