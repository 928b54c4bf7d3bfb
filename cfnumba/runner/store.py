"""A study's folder: `study.json`, and a file under `runs/` for each run that has ended."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from cfnumba.errors import DataError
from cfnumba.files import write_text
from cfnumba.runner.records import FORMAT_VERSION, Run, Study, Variant

STUDY_FILE = "study.json"

R = TypeVar("R", Study, Run)

_ALWAYS_SHOWN = ("rmse", "mae")
_TIMINGS = ("fit_seconds", "epoch_seconds", "predict_seconds")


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

    def to_frame(self) -> pd.DataFrame:
        """A row for each run: model, swept parameters, fold, seed, status, metrics and timings."""
        variants = self.study.variants
        rows = [
            {"model": variant.label, **variant.varied, **_figures(self.runs[key])}
            for variant in variants
            for key in variant.run_keys
            if key in self.runs
        ]
        swept = dict.fromkeys(name for variant in variants for name in variant.varied)
        measured = (name for run in self.runs.values() for name in run.metrics)
        numbers = [*dict.fromkeys([*_ALWAYS_SHOWN, *measured]), *_TIMINGS, "peak_memory_mb"]
        columns = ["model", *swept, "fold", "seed", *numbers, "status", "problem"]
        frame = pd.DataFrame(rows, columns=list(dict.fromkeys(columns)))
        return frame.astype(dict.fromkeys(numbers, float))


def _figures(run: Run) -> dict[str, Any]:
    shown = {"fold", "seed", "peak_memory_mb", "status", "problem", *_TIMINGS}
    return run.model_dump(include=shown) | run.metrics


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
        raise DataError(
            f"{path} is damaged, or is not cfnumba's. Delete it and run the study again."
        ) from error
    raise DataError(
        f"{path} is in format {version}, and this cfnumba reads formats up to {FORMAT_VERSION}. "
        "Upgrade cfnumba."
    )
