"""A study whose runs can be counted, held up and made to fail, and ways to run it as a program."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ESTIMATOR = """
import os
import time
from pathlib import Path

from sklearn.base import BaseEstimator


class Scripted(BaseEstimator):
    def __init__(self, number=0, folder=""):
        self.number, self.folder = number, folder

    def fit(self, X, y):
        folder = Path(self.folder)
        with (folder / "fits").open("a") as log:
            print(self.number, os.getpid(), file=log)
        while (folder / f"hold-{self.number}").exists():
            time.sleep(0.05)
        if (folder / f"fail-{self.number}").exists():
            raise RuntimeError("as scripted")
        if (folder / f"crash-{self.number}").exists():
            os._exit(1)
        self.means_ = X.assign(y=y).groupby("item")["y"].mean() + self.number / 10
        return self

    def predict(self, X):
        return X["item"].map(self.means_).fillna(3.0)
"""

EXPERIMENT = """
data.generator.n_ratings = 3000

[[models]]
model = "scripted.py:Scripted"
folder = '{folder}'
grid.number = [0, 1, 2, 3]

[[models]]
model = "baseline"
"""

CFNUMBA = [sys.executable, "-c", "from cfnumba.cli.main import main; main()"]


class Script:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.file = self.folder / "study.toml"
        self.source = self.folder / "scripted.py"
        self.file.write_text(EXPERIMENT.format(folder=self.folder), encoding="utf-8")
        self.source.write_text(ESTIMATOR, encoding="utf-8")

    def mark(self, name):
        (self.folder / name).touch()

    def unmark(self, name):
        (self.folder / name).unlink()

    def fits(self):
        """The number and the process of each fit so far."""
        log = self.folder / "fits"
        lines = log.read_text().splitlines() if log.exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    def take_numbers(self):
        numbers = sorted(number for number, _ in self.fits())
        (self.folder / "fits").unlink(missing_ok=True)
        return numbers

    def wait_for_fit(self, number, program):
        """The process that is fitting this number, in the study that `program` is running."""

        def has_begun():
            assert program.poll() is None, "The study ended before this fit."
            for stored in Path().glob("**/runs/*.json"):
                assert (problem := json.loads(stored.read_bytes()).get("problem")) is None, problem
            return number in dict(self.fits())

        wait_until(has_begun)
        return dict(self.fits())[number]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)


@contextmanager
def started(*command, **options):
    """A program in a process group of its own, of which nothing outlives the block."""
    process = subprocess.Popen(
        list(map(str, command)),
        start_new_session=True,
        # A test run in the background would otherwise hand down its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
