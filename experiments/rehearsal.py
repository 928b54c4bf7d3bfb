"""The four Netflix studies, on generated ratings of Netflix's size and in its file layout.

    python -m experiments.rehearsal FOLDER [STUDY ...]

FOLDER keeps the ratings, which `experiments.scale` can share. Each study gets a page of its own.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from experiments.pages import duration, write_page
from experiments.scale import SIZES, generate, in_new_process

HERE = Path(__file__).parent
EPOCHS_LEFT_OUT = {"factors": 0, "integrated": 0, "neighbors": 14, "top-k": 29}
TOP_K_CASES = 20_000


def study_file(name: str, home: Path) -> Path:
    """The study's own file, or a copy with one epoch and a sample of the top-K cases."""
    original = HERE / f"netflix-{name}.toml"
    if not EPOCHS_LEFT_OUT[name]:
        return original
    text = re.sub(r"(?m)^n_epochs = \d+", "n_epochs = 1", original.read_text(encoding="utf-8"))
    text = re.sub(r"(?m)^published = .*", "", text)
    sample = f"\n[top_k]\nmax_cases = {TOP_K_CASES}\n" if name == "top-k" else ""
    (copy := home / original.name).write_text(text + sample, encoding="utf-8")
    return copy


def rehearse(name: str, data: Path, home: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Run a study from the shell. Returns what it cost as a whole, and its runs."""
    program, started = Path(sys.executable).with_name("cfnumba"), time.perf_counter()
    options = "--data", data, "--out", home / name
    with subprocess.Popen([program, "run", study_file(name, home), *options]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The study {name} failed.")
    seconds = time.perf_counter() - started
    runs = pd.read_csv(home / name / "runs.csv", dtype={"n_factors": "string", "k": "string"})
    left_out = EPOCHS_LEFT_OUT[name] * runs.epoch_seconds.sum()
    cost = {
        "Runs": len(runs),
        "Epochs": "one" if left_out else "all",
        "Time": minutes(seconds),
        "With every epoch, estimated": minutes(seconds + left_out) if left_out else "",
        "Peak memory": f"{usage.ru_maxrss * 1024 / 1e9:.1f} GB",
    }
    return pd.DataFrame([cost]), run_table(runs)


def minutes(seconds: float) -> str:
    return f"{seconds / 60:.0f} min"


def run_table(runs: pd.DataFrame) -> pd.DataFrame:
    table = runs.filter(["model", "n_factors", "k"]).astype("string").fillna("")
    return table.rename(columns={"model": "Model", "n_factors": "Factors"}).assign(
        **{
            "Epoch": runs.epoch_seconds.map(duration, na_action="ignore").fillna(""),
            "Whole run": runs.total_seconds.map("{:,.0f} s".format),
            "Peak memory": (runs.peak_memory_mb / 1000).map("{:.1f} GB".format),
            "Probe RMSE": runs.rmse,
        }
    )


if __name__ == "__main__":
    home = Path(sys.argv[1]).absolute()
    if not (data := home / str(SIZES[-1])).exists():
        in_new_process(generate, SIZES[-1], data)
    for name in sys.argv[2:] or EPOCHS_LEFT_OUT:
        with TemporaryDirectory(dir=home) as scratch:
            tables = rehearse(name, data, Path(scratch))
        sample = (
            f" It ranks at most {TOP_K_CASES:,} cases for each model." if name == "top-k" else ""
        )
        write_page(
            f"rehearsal/{name}",
            f"`netflix-{name}.toml` at full size",
            f"python -m experiments.rehearsal FOLDER {name}",
            "**All of these ratings are synthetic**, so the RMSEs say nothing about Netflix.",
            "The study is one `cfnumba run` on every core, from the files to the report, with the "
            "paper's settings. The memory is the process's highest resident size. If the study was "
            f"cut to one epoch, the estimate adds the others at that epoch's time.{sample}",
            *tables,
        )
