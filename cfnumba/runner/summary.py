"""A study's figures as tables: `summary.csv`, a row a variant, and `runs.csv`, a row a run."""

from pathlib import Path
from typing import Any

import pandas as pd

from cfnumba.files.spreadsheet import escape_cell
from cfnumba.files.writing import write_text
from cfnumba.runner.store import StoredStudy


def summarise(stored: StoredStudy) -> pd.DataFrame:
    """The means over folds and seeds of each variant that has a finished run."""
    runs = stored.to_frame()
    done = runs[runs["status"] == "done"]
    figures = done.select_dtypes(float).columns.difference(stored.swept, sort=False)
    variants = done.groupby("variant", sort=False)
    summary = done.drop_duplicates("variant").set_index("variant")[["model", *stored.swept]]
    summary = summary.join(variants[list(figures)].mean())
    summary.insert(list(summary).index("rmse") + 1, "rmse_std", variants["rmse"].std())
    return summary.assign(n_runs=variants.size()).reset_index(drop=True)


def write_tables(folder: Path, stored: StoredStudy) -> None:
    write_table(folder / "summary.csv", summarise(stored))
    write_table(folder / "runs.csv", stored.to_frame().drop(columns="variant"))


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """A CSV file in which no text can act as a spreadsheet's formula."""
    safe = frame.map(_escaped).rename(columns=_escaped)
    write_text(path, safe.to_csv(index=False, float_format="%.7g", lineterminator="\r\n"))


def _escaped(value: Any) -> Any:
    return escape_cell(value) if isinstance(value, str) else value
