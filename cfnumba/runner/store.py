"""A study's folder: `study.json`, a file under `runs/` for each run, and their CSV tables."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from cfnumba.errors import DataError
from cfnumba.files.spreadsheet import escape_cell
from cfnumba.files.writing import CHECKSUMS, OutputFolder, Place
from cfnumba.runner.records import (
    FORMAT_VERSION,
    Condition,
    Run,
    Study,
    Variant,
    describe_settings,
    describe_value,
)

_ALWAYS_SHOWN = ("rmse", "mae")
_COSTS = ("fit_seconds", "epoch_seconds", "predict_seconds", "reused_seconds", "peak_memory_mb")
_CIRCUMSTANCES = ("threads", "side_by_side", "status", "problem", "key")
_FIELDS = ("fold", "seed", "split_seed", *_COSTS, "total_seconds", *_CIRCUMSTANCES)
OWN_COLUMNS = {"model", "variant", "tuned", "n_seen", *_ALWAYS_SHOWN, *_FIELDS}


@dataclass(frozen=True)
class StoredStudy:
    """A study, and those of its own runs that have ended. Other runs in the folder are not here."""

    study: Study
    runs: dict[str, Run]

    def runs_of(self, variant: Variant, status: str = "done") -> list[Run]:
        stored = (self.runs[key] for key in variant.run_keys if key in self.runs)
        return [run for run in stored if run.status == status]

    @property
    def variants(self) -> list[tuple[Condition, Variant]]:
        return [(each, variant) for each in self.study.conditions for variant in each.variants]

    @property
    def n_missing(self) -> int:
        """How many runs an interrupted study has still to do."""
        return len({key for _, each in self.variants for key in each.run_keys} - set(self.runs))

    def problems(self, status: str) -> list[str]:
        """A line for each variant and reason, for the status "failed" or "left out"."""
        lines = (
            f"{condition.name_of(variant)}: {run.problem}"
            for condition, variant in self.variants
            for run in self.runs_of(variant, status)
        )
        return list(dict.fromkeys(lines))

    @property
    def swept(self) -> list[str]:
        """The columns for what tells the conditions apart, and for what some grid varies."""
        names = (name for each in self.variants for name in _settings(*each))
        of_conditions = (name for each in self.study.conditions for name in each.varied)
        return list(dict.fromkeys([*of_conditions, *names]))

    def to_frame(self) -> pd.DataFrame:
        """A row for each run: model, swept parameters, fold, seed, metrics, timings and status."""
        rows = [
            _row(condition, variant, self.runs[key])
            for condition, variant in self.variants
            for key in variant.run_keys
            if key in self.runs
        ]
        measured = (name for run in self.runs.values() for name in run.metrics)
        numbers = [*dict.fromkeys([*_ALWAYS_SHOWN, *measured]), *_COSTS]
        numbers += ["total_seconds"] * any(run.total_seconds for run in self.runs.values())
        seeds = ["seed"] + ["split_seed"] * any(row["split_seed"] is not None for row in rows)
        columns = ["model", *self.swept, "fold", *seeds, *numbers, *_CIRCUMSTANCES, "variant"]
        columns += ["tuned"] * any(run.tuning for run in self.runs.values())
        columns += ["n_seen"] * any(each.n_seen for each in self.study.conditions)
        frame = pd.DataFrame(rows, columns=columns, dtype=object)
        # Left as objects, a swept 50 stays 50 beside the gaps of the models that don't sweep it.
        gapless = frame.dropna(axis="columns").infer_objects()
        return frame.assign(**gapless).astype(dict.fromkeys(numbers, float))

    def summary(self) -> pd.DataFrame:
        """The means over folds and seeds of each variant that has a finished run."""
        runs = self.to_frame()
        done = runs[runs["status"] == "done"]
        figures = done.select_dtypes(float).columns.difference(self.swept, sort=False)
        variants = done.groupby("variant", sort=False)
        summary = done.drop_duplicates("variant").set_index("variant")[["model", *self.swept]]
        summary = summary.join(variants[list(figures)].mean())
        summary.insert(list(summary).index("rmse") + 1, "rmse_std", variants["rmse"].std())
        return summary.assign(n_runs=variants.size()).reset_index(drop=True)

    def csv_files(self) -> dict[str, bytes]:
        runs = self.to_frame().drop(columns="variant")
        return {"summary.csv": as_csv(self.summary()), "runs.csv": as_csv(runs)}


def _row(condition: Condition, variant: Variant, run: Run) -> dict[str, Any]:
    names = {"model": variant.label, "variant": condition.name_of(variant)}
    fields = {name: getattr(run, name) for name in _FIELDS} | {"n_seen": condition.n_seen}
    if run.tuning:
        fields["tuned"] = describe_settings(run.tuning.settings)
    return names | _settings(condition, variant) | fields | run.metrics


def _settings(condition: Condition, variant: Variant) -> dict[str, Any]:
    # A user's own estimator may have a parameter called `seed`, say.
    taken = {*OWN_COLUMNS, *condition.varied}
    own = {"parameter_" * (name in taken) + name: v for name, v in variant.varied.items()}
    return {name: as_cell(value) for name, value in (condition.varied | own).items()}


def as_cell(setting: Any) -> float | str:
    return setting if isinstance(setting, int | float) else describe_value(setting)


def as_csv(frame: pd.DataFrame) -> bytes:
    """A CSV file in which no text can act as a spreadsheet's formula."""
    safe = frame.map(_escaped).rename(columns=_escaped)
    return safe.to_csv(index=False, float_format="%.7g", lineterminator="\r\n").encode()


def _escaped(value: Any) -> Any:
    return escape_cell(value) if isinstance(value, str) else value


STUDY_FILE = "study.json"

R = TypeVar("R", Study, Run)


class DamagedRecordError(DataError):
    """A file that holds no record."""


def load_study(folder: Place) -> StoredStudy:
    """Open the folder that `run` or `compare` wrote."""
    folder = Path(folder).expanduser()
    if not (folder / STUDY_FILE).is_file():
        raise DataError(
            f"{folder} holds no {STUDY_FILE}. Name a folder that `cfnumba run` or "
            "`cfnumba compare` wrote."
        )
    study = _read(folder / STUDY_FILE, Study)
    keys = (
        key for each in study.conditions for variant in each.variants for key in variant.run_keys
    )
    return StoredStudy(study, {key: run for key in keys if (run := load_run(folder, key))})


def load_run(folder: Path, key: str) -> Run | None:
    path = folder / run_file(key)
    return _read(path, Run) if path.is_file() else None


def run_file(key: str) -> str:
    return f"runs/{key}.json"


def open_folder(path: Place) -> OutputFolder:
    """A study's folder, to be written to. One in a later format is refused."""
    folder = OutputFolder(path)
    with suppress(FileNotFoundError, NotADirectoryError, DamagedRecordError):
        version = _read(folder.path / STUDY_FILE, Study).format
        if version == 1 and not (folder.path / CHECKSUMS).exists():
            for file in _written_by_version_1(folder.path):
                folder.vouch_for(file, file.read_bytes())
    return folder


def open_for_study(path: Place) -> OutputFolder:
    """The same, once it is sure that none of the user's files is in a study's way."""
    folder = open_folder(path)
    folder.check(STUDY_FILE, "summary.csv", "runs.csv", "runs/*", "figures/*", "tables/*")
    return folder


def save(folder: OutputFolder, record: Study | Run) -> None:
    name = STUDY_FILE if isinstance(record, Study) else run_file(record.key)
    folder.set_aside(name)
    folder.write(name, record.model_dump_json().encode() + b"\n")


def _read(path: Path, kind: type[R]) -> R:
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
        if version <= FORMAT_VERSION:
            return kind.model_validate(content)
    except (ValueError, KeyError, AttributeError, TypeError, RecursionError) as error:
        raise DamagedRecordError(
            f"{path} is damaged, or is not cfnumba's. Move it, and run the study again."
        ) from error
    raise DataError(
        f"{path} is in format {version}, and this cfnumba reads formats up to {FORMAT_VERSION}. "
        "Upgrade cfnumba."
    )


def _written_by_version_1(folder: Path) -> Iterator[Path]:
    """Version 1 kept no list. Its tables follow from its runs, and its pages end in a checksum."""

    def content(path: Path) -> bytes:
        return path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""

    yield folder / STUDY_FILE
    stored = load_study(folder)
    yield from (folder / run_file(key) for key in stored.runs)
    for name, table in stored.csv_files().items():
        if content(folder / name) == table.replace(b"\r\n", b"\n"):
            yield folder / name
    for page in *folder.glob("README*.md"), *folder.glob("report*.html"):
        body, _, last_line = content(page).rstrip().rpartition(b"\n")
        if hashlib.sha256(body + b"\n").hexdigest()[:16].encode() in last_line:
            yield page
            for figure in folder.glob("figures/*.png"):
                is_shown = f"(figures/{figure.name})".encode() in body
                if is_shown and b"Software\0cfnumba report" in content(figure):
                    yield figure
