"""Run every race and record it. With names, as in `... libmf implicit`, renew only those."""

import sys
from importlib import import_module
from importlib.metadata import version

import pandas as pd

import cfnumba as cf
from experiments.pages import duration, renew_rows, write_page
from experiments.peers.race import THREADS, Race, Split

PEERS = {
    "libmf": "libmf",
    "surprise": "scikit-surprise",
    "similaripy": "similaripy",
    "implicit": "implicit",
    "irspack": "irspack",
    "numpy": "numpy",
    "myfm": "myfm",
}


def run(race: Race) -> dict[str, object]:
    ours, theirs = race.run()
    ratio = theirs.seconds / ours.seconds
    row = {
        "Job": race.job,
        "Peer": race.peer,
        "cfnumba's time": duration(ours.seconds),
        "Peer's time": duration(theirs.seconds),
        "Times as fast": f"{ratio:.3g}" if ratio < 999.5 else f"{ratio:,.0f}",
        "cfnumba's result": ours.outcome,
        "Peer's result": theirs.outcome,
        "Laps": race.n_laps,
    }
    print(*row.values(), sep=" | ", file=sys.stderr)
    return row


if __name__ == "__main__":
    split = Split(*cf.random_split(cf.load_dataset("ml-1m"), test_size=0.1, random_state=0))
    modules = [import_module(f"experiments.peers.against_{name}") for name in sys.argv[1:] or PEERS]
    table = pd.DataFrame([run(race) for module in modules for race in module.races(split)])
    if sys.argv[1:]:
        renew_rows("peers", table)
    else:
        versions = ", ".join(f"{package} {version(package)}" for package in PEERS.values())
        method = (
            "Unless a job names other data, it is MovieLens 1M (GroupLens) with a random tenth "
            "held out. The list models take those ratings as clicks. The two sides take turns, on "
            f"{THREADS} threads where the peer has them and with a warm kernel cache, and each "
            "time is the median lap. An epoch's result is that of the whole fit that it was timed "
            "in. One peer's rows may have been measured at another time than another's. "
            f"Peers: {versions}."
        )
        write_page("peers", "Speed against the peers", "make bench", method, table)
