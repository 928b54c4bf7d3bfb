"""Running Python in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numba

ROOT = Path(__file__).parents[1]


def keep_kernels_in(folder, monkeypatch):
    """For this process and those that it starts."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder))


def run_python(*arguments, cwd=ROOT, **variables):
    """Its standard output. The timeout is only there to turn a hang into a failure."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
