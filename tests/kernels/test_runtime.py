"""Thread counts, and the kernel cache on a copy of the package that holds one tiny kernel."""

import shutil

import numba
import pytest

from cfnumba.kernels.runtime import thread_count, use_threads
from tests.processes import ROOT, run_python

HELPER = """
from cfnumba.kernels.runtime import helper

@helper
def answer():
    return 1
"""
KERNEL = """
from cfnumba.kernels.runtime import kernel
from cfnumba.kernels.tiny_helper import answer

@kernel
def ask():
    return answer()
"""
SCRIPT = """
from numba.core import event
from cfnumba.kernels.tiny import ask
{before}
with event.install_recorder("numba:compile") as compilations:
    print(ask(), "compiled" if compilations.buffer else "loaded")
"""
UPGRADE = """
from pathlib import Path
helper = Path("cfnumba/kernels/tiny_helper.py")
helper.write_text(helper.read_text().replace("return 1", "return 22"))
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"


@pytest.fixture
def ask(tmp_path):
    package = shutil.copytree(ROOT / "cfnumba", tmp_path / "cfnumba")
    (package / "kernels/tiny_helper.py").write_text(HELPER)
    (package / "kernels/tiny.py").write_text(KERNEL)

    def run(before="", cache=tmp_path / "cache"):
        script = SCRIPT.format(before=before)
        return run_python("-Bc", script, cwd=tmp_path, NUMBA_CACHE_DIR=cache).strip()

    return run


def test_an_upgrade_never_meets_old_code_even_if_it_lands_while_a_process_runs(ask):
    assert ask(before=UPGRADE) == "1 compiled"
    assert ask() == "22 compiled"


def test_a_damaged_cache_mends_itself(ask, tmp_path):
    ask()
    for path in (tmp_path / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:30])
    assert [ask(), ask()] == ["1 compiled", "1 loaded"]


def test_with_nowhere_to_write_it_runs_and_leaves_the_install_alone(ask, tmp_path):
    pytest.importorskip("resource")
    before = sorted((tmp_path / "cfnumba").rglob("*"))
    # Even root can't make a folder inside a file.
    assert ask(cache=tmp_path / "cfnumba/py.typed/cache") == "1 compiled"
    assert ask(before=FULL_DISK) == "1 compiled"
    assert sorted((tmp_path / "cfnumba").rglob("*")) == before


def test_thread_counts_stay_within_the_cores_and_are_put_back():
    cores, before = numba.config.NUMBA_NUM_THREADS, thread_count()
    for n_jobs, expected in {None: 1, 999: cores, -1: cores, -2: cores - 1, -999: 1}.items():
        with use_threads(cores), pytest.raises(KeyError), use_threads(n_jobs):
            assert thread_count() == max(expected, 1)
            raise KeyError
        assert thread_count() == before


def test_every_core_keeps_within_an_outer_limit():
    with use_threads(1), use_threads(-1):
        assert thread_count() == 1
