"""Thread counts, and the kernel cache on a copy of the package that holds one tiny kernel."""

import shutil

import numba
import pytest

from cfnumba.jit.threads import thread_count, use_threads
from tests.processes import ROOT, run_python

HELPER = """
from cfnumba.jit.compiling import helper

@helper
def answer():
    return 1
"""
KERNEL = """
from cfnumba.jit.compiling import kernel
from cfnumba.jit.tiny_helper import answer

@kernel
def ask():
    return answer()
"""
SCRIPT = """
from numba.core import event
from cfnumba.jit.tiny import ask
{before}
with event.install_recorder("numba:compile") as compilations:
    print(ask(), "compiled" if compilations.buffer else "loaded")
"""
UPGRADE = """
from pathlib import Path
helper = Path("cfnumba/jit/tiny_helper.py")
helper.write_text(helper.read_text().replace("return 1", "return 22"))
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"


@pytest.fixture
def ask(tmp_path):
    package = shutil.copytree(ROOT / "cfnumba", tmp_path / "cfnumba")
    (package / "jit/tiny_helper.py").write_text(HELPER)
    (package / "jit/tiny.py").write_text(KERNEL)

    def run(before="", cache=tmp_path / "cache"):
        script = SCRIPT.format(before=before)
        return run_python("-Bc", script, cwd=tmp_path, NUMBA_CACHE_DIR=cache).strip()

    return run


def test_an_upgrade_never_meets_old_code_even_if_it_lands_while_a_process_runs(ask):
    assert ask(before=UPGRADE) == "1 compiled"
    assert ask() == "22 compiled"


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:30], lambda whole: whole[:900] + bytes(512) + whole[1412:]]
)
def test_a_damaged_cache_mends_itself(ask, tmp_path, damage):
    ask()
    [path] = (tmp_path / "cache").rglob("*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    assert [ask(), ask()] == ["1 compiled", "1 loaded"]


def test_a_change_in_numbas_private_api_costs_only_the_cache(ask):
    ask()
    changed = "from numba.core.compiler import CompileResult as C; del C._rebuild, C._reduce"
    assert ask(before=changed) == "1 compiled"


def test_a_users_kernel_is_cached_until_a_module_that_it_imports_changes(tmp_path):
    (tmp_path / "settings.py").write_text("ANSWER = 1")
    own = "import cfnumba as cf\nfrom settings import ANSWER\nask = cf.kernel(lambda: ANSWER)"
    script = SCRIPT.replace("from cfnumba.jit.tiny import ask", own).format(before="")
    (tmp_path / "mine.py").write_text(script)

    def run():
        return run_python("-B", "mine.py", cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path).strip()

    assert [run(), run()] == ["1 compiled", "1 loaded"]
    (tmp_path / "settings.py").write_text("ANSWER = 22")
    assert run() == "22 compiled"


def test_a_cached_kernel_gives_the_bits_of_a_fresh_one(tmp_path):
    script = (
        "import cfnumba as cf, joblib\n"
        "print(joblib.hash(cf.SVDpp(n_epochs=5).fit(cf.make_ratings(10_000)).item_factors_))"
    )
    fresh, cached = (run_python("-c", script, NUMBA_CACHE_DIR=tmp_path) for _ in range(2))
    assert fresh == cached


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


@pytest.mark.parametrize("policy", [None, "active"])
def test_the_wait_policy_of_the_environment_is_left_as_it_was(policy):
    script = f"""
import os
os.environ.pop("OMP_WAIT_POLICY", None)
if {policy!r}:
    os.environ["OMP_WAIT_POLICY"] = {policy!r}
from cfnumba.jit.threads import thread_count
thread_count()
print(os.environ.get("OMP_WAIT_POLICY"))
"""
    assert run_python("-c", script).strip() == str(policy)
