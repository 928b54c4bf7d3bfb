"""A study's folder: `study.json`, and a file under `runs/` for each run that has ended."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from cfnumba.errors import DataError
from cfnumba.files.writing import write_text
from cfnumba.runner.records import FORMAT_VERSION, Run, Study, Variant, describe_value

STUDY_FILE = "study.json"

R = TypeVar("R", Study, Run)

_ALWAYS_SHOWN = ("rmse", "mae")
_COSTS = ("fit_seconds", "epoch_seconds", "predict_seconds", "reused_seconds", "peak_memory_mb")
_CIRCUMSTANCES = ("threads", "side_by_side", "status", "problem", "key")


class DamagedRecordError(DataError):
    """Running the study again replaces the file."""


@dataclass(frozen=True)
class StoredStudy:
    """A study, and those of its own runs that have ended. Other runs in the folder are not here."""

    study: Study
    runs: dict[str, Run]

    def runs_of(self, variant: Variant, status: str = "done") -> list[Run]:
        stored = (self.runs[key] for key in variant.run_keys if key in self.runs)
        return [run for run in stored if run.status == status]

    @property
    def n_missing(self) -> int:
        """How many runs an interrupted study has still to do."""
        return len({key for each in self.study.variants for key in each.run_keys} - set(self.runs))

    def problems(self, status: str) -> list[str]:
        """A line for each variant and reason, for the status "failed" or "left out"."""
        lines = (
            f"{variant.name}: {run.problem}"
            for variant in self.study.variants
            for run in self.runs_of(variant, status)
        )
        return list(dict.fromkeys(lines))

    @property
    def swept(self) -> list[str]:
        """The parameters that some grid varies."""
        names = (_column(name) for variant in self.study.variants for name in variant.varied)
        return list(dict.fromkeys(names))

    def to_frame(self) -> pd.DataFrame:
        """A row for each run: model, swept parameters, fold, seed, metrics, timings and status."""
        rows = [
            _row(variant, self.runs[key])
            for variant in self.study.variants
            for key in variant.run_keys
            if key in self.runs
        ]
        measured = (name for run in self.runs.values() for name in run.metrics)
        numbers = [*dict.fromkeys([*_ALWAYS_SHOWN, *measured]), *_COSTS]
        columns = ["model", *self.swept, "fold", "seed", *numbers, *_CIRCUMSTANCES, "variant"]
        frame = pd.DataFrame(rows, columns=columns, dtype=object)
        # Left as objects, a swept 50 stays 50 beside the gaps of the models that don't sweep it.
        gapless = frame.dropna(axis="columns").infer_objects()
        return frame.assign(**gapless).astype(dict.fromkeys(numbers, float))


def _row(variant: Variant, run: Run) -> dict[str, Any]:
    settings = {
        _column(name): value if isinstance(value, int | float) else describe_value(value)
        for name, value in variant.varied.items()
    }
    fields = {name: getattr(run, name) for name in ("fold", "seed", *_COSTS, *_CIRCUMSTANCES)}
    return {"model": variant.label, "variant": variant.name} | settings | fields | run.metrics


def _column(parameter: str) -> str:
    """A user's own estimator may have a parameter called `seed`, say."""
    taken = {"model", "variant", "fold", "seed", *_ALWAYS_SHOWN, *_COSTS, *_CIRCUMSTANCES}
    return f"parameter_{parameter}" if parameter in taken else parameter


def load_study(folder: str | os.PathLike[str]) -> StoredStudy:
    """Open the folder that `run` or `compare` wrote."""
    folder = Path(folder).expanduser()
    if not (folder / STUDY_FILE).is_file():
        raise DataError(
            f"{folder} holds no {STUDY_FILE}. Name a folder that `cfnumba run` or "
            "`cfnumba compare` wrote."
        )
    study = _read(folder / STUDY_FILE, Study)
    keys = (key for variant in study.variants for key in variant.run_keys)
    return StoredStudy(study, {key: run for key in keys if (run := load_run(folder, key))})


def load_run(folder: Path, key: str) -> Run | None:
    path = run_path(folder, key)
    return _read(path, Run) if path.is_file() else None


def save_study(folder: Path, study: Study) -> None:
    with suppress(FileNotFoundError, DamagedRecordError):
        _read(folder / STUDY_FILE, Study)  # It refuses a later release's, which must not be lost.
    write_text(folder / STUDY_FILE, study.model_dump_json() + "\n")


def save_run(folder: Path, run: Run) -> None:
    write_text(run_path(folder, run.key), run.model_dump_json() + "\n")


def run_path(folder: Path, key: str) -> Path:
    return folder / "runs" / f"{key}.json"


def _read(path: Path, kind: type[R]) -> R:
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
        if version <= FORMAT_VERSION:
            return kind.model_validate(content)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedRecordError(
            f"{path} is damaged, or is not cfnumba's. Run the study again to replace it."
        ) from error
    raise DataError(
        f"{path} is in format {version}, and this cfnumba reads formats up to {FORMAT_VERSION}. "
        "Upgrade cfnumba."
    )
