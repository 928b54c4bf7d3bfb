"""What starting costs: `--help`, and `compare` with an empty and a warm kernel cache.

python -m experiments.startup
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd

from experiments.pages import duration, write_page

COMPARE = """
from numba.core import event
import cfnumba as cf
from cfnumba.progress import compile_time

with event.install_recorder("numba:compile") as recorder:
    cf.compare()
print(compile_time.seconds, len(recorder.buffer) // 2)
"""


def run(folder: str, *command: str | Path) -> tuple[float, str]:
    started, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": folder}
    output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return time.perf_counter() - started, output


def compare_row(job: str, folder: str) -> tuple[str, str, str, int]:
    seconds, output = run(folder, sys.executable, "-c", COMPARE)
    compiling, n_compiled = output.split()
    return job, duration(seconds), duration(float(compiling)), int(n_compiled)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        program = Path(sys.executable).with_name("cfnumba")
        helping = median(run(folder, program, "--help")[0] for _ in range(9))
        rows = [
            ("`cfnumba --help`, median of 9", duration(helping), "", ""),
            compare_row("`compare`, the first time", folder),
            compare_row("`compare`, in a second process", folder),
        ]
    columns = ["Job", "Time", "Compiling or loading kernels", "Functions compiled"]
    write_page(
        "startup",
        "Starting up",
        "python -m experiments.startup",
        "`compare` runs on its default, synthetic ratings.",
        pd.DataFrame(rows, columns=columns),
    )
