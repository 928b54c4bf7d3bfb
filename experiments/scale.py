"""Time and memory from 1 million generated ratings up to the size of the Netflix Prize.

    python -m experiments.scale FOLDER

FOLDER keeps the generated files, which take 4 GB, for the next run.
"""

import multiprocessing
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import cfnumba as cf
from cfnumba.jit.cache import kernel_home
from cfnumba.progress import clock, record_stages
from experiments.pages import duration, write_page

SIZES = (1_000_000, 10_000_000, 100_480_507)
MODELS = (
    cf.SVD(n_factors=50, n_epochs=10),
    cf.AsymmetricSVD(n_factors=50, n_epochs=5),
    cf.SVDpp(n_factors=50, n_epochs=30),
    cf.GlobalNeighborhood(k=300, n_epochs=3),
    cf.Integrated(n_factors=50, k=300, n_epochs=3),
)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that the peak memory is that of this job alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_memory() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


@contextmanager
def signal_times() -> Iterator[list[float]]:
    """When Python got to handle a timer's signals. Ctrl-C waits as long as the gaps."""
    times = [clock()]
    signal.signal(signal.SIGALRM, lambda *_: times.append(clock()))
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    yield times
    signal.setitimer(signal.ITIMER_REAL, 0)


def generate(n_ratings: int, folder: Path) -> None:
    cf.write_netflix(cf.make_ratings(n_ratings), folder)


def train(model: cf.Model, folder: Path, cache: str) -> dict[str, Any]:
    os.environ["XDG_CACHE_HOME"] = cache  # Where the binary copy goes.
    with signal_times() as heard, record_stages() as stages:
        started = clock()
        data = cf.load_netflix(folder)
        loading = clock() - started
        rmse = cf.evaluate(model.fit(data.train), data.probe).rmse
        whole = clock() - started
    seconds = {stage.name: stage.seconds for stage in stages}
    epoch = model.history_["seconds"].median()
    return {
        "Model": type(model).__name__,
        "Ratings trained on": len(data.train),
        "Loaded from": "text" if "Reading Netflix files" in seconds else "binary copy",
        "Loading": duration(loading),
        "Neighbour search": duration(seconds["Neighbours"]) if "Neighbours" in seconds else "",
        "Epochs": len(model.history_),
        "Epoch": duration(epoch),
        "Epoch per rating": f"{1e9 * epoch / len(data.train):.1f} ns",
        "In all": duration(whole),
        "Peak memory": peak_memory(),
        "Longest wait for Ctrl-C": duration(np.diff(heard).max()),
        "Probe RMSE": rmse,
    }


def training_table(home: Path) -> pd.DataFrame:
    rows = []
    for n_ratings in SIZES:
        if not (folder := home / str(n_ratings)).exists():
            in_new_process(generate, n_ratings, folder)
        with TemporaryDirectory(dir=home) as cache:
            for model in MODELS:
                if isinstance(model, cf.SVDpp | cf.Integrated):
                    for binary_copy in Path(cache).rglob("*.npz"):
                        binary_copy.unlink()
                rows.append(in_new_process(train, model, folder, cache))
                print(*rows[-1].values(), sep=" | ", file=sys.stderr)
    return pd.DataFrame(rows).sort_values("Model", kind="stable")


def activity_row(per_user: int) -> dict[str, Any]:
    ratings = cf.make_ratings(20_000 * per_user, n_users=20_000, n_items=17_770)
    epochs = cf.SVDpp(n_factors=50, n_epochs=10).fit(ratings).history_["seconds"]
    return {"Ratings per user": per_user, "SVD++ epoch": duration(epochs.median())}


def write_csv(n_rows: int, file: Path) -> None:
    pyarrow.csv.write_csv(pa.Table.from_pandas(cf.make_ratings(n_rows).to_frame()), file)


def reading_row(file: Path) -> dict[str, Any]:
    read, idle, started = cf.read_ratings, peak_memory(), time.perf_counter()
    n_rows = len(read(file))
    seconds = duration(time.perf_counter() - started)
    return {"Rows": n_rows, "Time": seconds, "Memory before": idle, "Peak memory": peak_memory()}


def reading_table(home: Path) -> pd.DataFrame:
    files = {n_rows: home / f"{n_rows}.csv" for n_rows in (1_000_000, 3_000_000, 10_000_000)}
    for n_rows, file in files.items():
        in_new_process(write_csv, n_rows, file)
    return pd.DataFrame([in_new_process(reading_row, file) for file in files.values()])


if __name__ == "__main__":
    home = Path(sys.argv[1])
    os.environ["NUMBA_CACHE_DIR"] = str(kernel_home())  # It would move with the binary copy.
    for model in MODELS:  # Compiling would add to the first peak.
        in_new_process(model.fit, cf.make_ratings(5_000))
    write_page(
        "scale",
        "Up to the size of the Netflix Prize",
        "python -m experiments.scale FOLDER",
        "**All of these ratings are synthetic**, so the RMSEs say nothing about Netflix.",
        "## From the files to a Probe score",
        "Each row is one process on every core, with 50 factors and k = 300. "
        "The largest set is generated with Netflix's 100,480,507 ratings, 480,189 users and 17,770 "
        "items, and Probe and the qualifying pairs are then held out. The epoch is the median, and "
        "the memory is the process's highest resident size.",
        training_table(home),
        "## More ratings for each of 20,000 users",
        pd.DataFrame([in_new_process(activity_row, per_user) for per_user in (100, 200, 400)]),
        "## Reading a CSV file with dates",
        reading_table(home),
    )
