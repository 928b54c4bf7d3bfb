"""Writing a script's tables into results/, with the command and the machine that made them."""

from pathlib import Path

import pandas as pd

from cfnumba.files.writing import write_text
from cfnumba.runner.machine import this_machine

RESULTS = Path(__file__).parents[1] / "results"


def write_page(name: str, title: str, command: str, *parts: str | pd.DataFrame) -> None:
    """Write and print results/NAME.md. Each part is Markdown or a table."""
    machine = this_machine()
    versions = ", ".join(f"{library} {version}" for library, version in machine.versions.items())
    origin = (
        f"Made by `{command}` on {machine.cpu}, {machine.cores} cores, "
        f"{machine.memory_gb:g} GB, {machine.system}; {versions}."
    )
    blocks = [part if isinstance(part, str) else _as_markdown(part) for part in parts]
    page = "\n\n".join([f"# {title}", origin, *blocks]) + "\n"
    write_text(RESULTS / f"{name}.md", page)
    print(page)


def renew_rows(name: str, table: pd.DataFrame) -> None:
    """In results/NAME.md, renew the rows that start as those of `table` do. Others are added."""
    new = {row.partition(" | ")[0]: row for row in _as_markdown(table).splitlines()}
    lines = (file := RESULTS / f"{name}.md").read_text(encoding="utf-8").splitlines()
    lines = [new.pop(line.partition(" | ")[0], line) for line in lines]
    write_text(file, "".join(f"{line}\n" for line in [*lines, *new.values()]))


def duration(seconds: float) -> str:
    if seconds < 0.0009995:
        return f"{1e6 * seconds:.3g} µs"
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _as_markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows)


def _cell(value: object) -> str:
    """Every plain float here is an RMSE or a share; times come as text."""
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
