"""The four Netflix studies, on generated ratings of Netflix's size and in its file layout.

    python -m experiments.rehearsal FOLDER [STUDY ...]

FOLDER keeps the ratings, which `experiments.scale` can share, and each finished study. So the
studies can be run one at a time, and the page is written once all four are there.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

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


def rehearse(name: str, data: Path, home: Path) -> None:
    """Run a study from the shell, and note its whole time and its process's peak memory."""
    program, started = Path(sys.executable).with_name("cfnumba"), time.perf_counter()
    options = "--data", data, "--out", home / name
    with subprocess.Popen([program, "run", study_file(name, home), *options]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The study {name} failed.")
    cost = {"seconds": time.perf_counter() - started, "gigabytes": usage.ru_maxrss * 1024 / 1e9}
    (home / f"{name}.json").write_text(json.dumps(cost), encoding="utf-8")


def minutes(seconds: float) -> str:
    return f"{seconds / 60:.0f} min"


def study_row(name: str, runs: pd.DataFrame, home: Path) -> dict[str, Any]:
    cost = json.loads((home / f"{name}.json").read_text(encoding="utf-8"))
    left_out = EPOCHS_LEFT_OUT[name] * runs.epoch_seconds.sum()
    return {
        "Study": f"`netflix-{name}.toml`",
        "Runs": len(runs),
        "Epochs": "one" if left_out else "all",
        "Time": minutes(cost["seconds"]),
        "With every epoch, estimated": minutes(cost["seconds"] + left_out) if left_out else "",
        "Peak memory": f"{cost['gigabytes']:.1f} GB",
    }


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
        if not (home / f"{name}.json").exists():
            rehearse(name, data, home)
    if all((home / f"{name}.json").exists() for name in EPOCHS_LEFT_OUT):
        as_typed = {"n_factors": "string", "k": "string"}
        runs = {n: pd.read_csv(home / n / "runs.csv", dtype=as_typed) for n in EPOCHS_LEFT_OUT}
        write_page(
            "rehearsal",
            "The Netflix studies at full size",
            "python -m experiments.rehearsal FOLDER",
            "**All of these ratings are synthetic**, so the RMSEs say nothing about Netflix.",
            "Each study is one `cfnumba run` on every core, from the files to the report, with the "
            "paper's settings. The memory is the process's highest resident size. Where a study "
            "was cut to one epoch, the estimate adds the others at that epoch's time. The top-K "
            f"study ranks at most {TOP_K_CASES:,} cases for each model.",
            pd.DataFrame([study_row(name, each, home) for name, each in runs.items()]),
            *(part for n, each in runs.items() for part in (f"## netflix-{n}", run_table(each))),
        )
