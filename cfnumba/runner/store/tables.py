"""A study's runs as tables: `runs.csv`, a row a run, and `summary.csv`, a row a variant."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from cfnumba.files.spreadsheet import escape_cell
from cfnumba.runner.store.records import Run, Study, Variant, describe_settings, describe_value

_ALWAYS_SHOWN = ("rmse", "mae")
_COSTS = ("fit_seconds", "epoch_seconds", "predict_seconds", "reused_seconds", "peak_memory_mb")
_CIRCUMSTANCES = ("threads", "side_by_side", "status", "problem", "key")
_FIELDS = ("fold", "seed", *_COSTS, "total_seconds", *_CIRCUMSTANCES)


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
        numbers += ["total_seconds"] * any(run.total_seconds for run in self.runs.values())
        columns = ["model", *self.swept, "fold", "seed", *numbers, *_CIRCUMSTANCES, "variant"]
        columns += ["tuned"] * any(run.tuning for run in self.runs.values())
        frame = pd.DataFrame(rows, columns=columns, dtype=object)
        if self.study.n_seen:
            frame["n_seen"] = self.study.n_seen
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


def _row(variant: Variant, run: Run) -> dict[str, Any]:
    settings = {
        _column(name): value if isinstance(value, int | float) else describe_value(value)
        for name, value in variant.varied.items()
    }
    fields = {name: getattr(run, name) for name in _FIELDS}
    if run.tuning:
        fields["tuned"] = describe_settings(run.tuning.settings)
    return {"model": variant.label, "variant": variant.name} | settings | fields | run.metrics


def _column(parameter: str) -> str:
    """A user's own estimator may have a parameter called `seed`, say."""
    taken = {"model", "variant", "tuned", *_ALWAYS_SHOWN, *_FIELDS}
    return f"parameter_{parameter}" if parameter in taken else parameter


def as_csv(frame: pd.DataFrame) -> bytes:
    """A CSV file in which no text can act as a spreadsheet's formula."""
    safe = frame.map(_escaped).rename(columns=_escaped)
    return safe.to_csv(index=False, float_format="%.7g", lineterminator="\r\n").encode()


def _escaped(value: Any) -> Any:
    return escape_cell(value) if isinstance(value, str) else value
