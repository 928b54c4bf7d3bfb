"""The kernel cache. Running a module's text again stands for a later process."""

import gc
import sys
from types import ModuleType

import numba
import pytest
from numba.core import event

from cfnumba.jit.cache import kernel_key
from tests.processes import keep_kernels_in, run_python

PLAIN = "ask = cf.kernel(lambda: K)"
PRELUDE = """
import enum, typing, numba, numpy as np, cfnumba as cf
from numba.extending import intrinsic, overload, overload_method, register_jitable
from cfnumba.jit.structs import Struct
import my_settings
from my_settings import K
"""


@pytest.fixture
def ask(tmp_path, monkeypatch):
    keep_kernels_in(tmp_path, monkeypatch)

    def run(text=PLAIN, K=1, then=""):
        settings, inner, module = map(ModuleType, ["my_settings", "my_settings.inner", "mine"])
        settings.K, inner.K, settings.inner = K, K, inner
        monkeypatch.setitem(sys.modules, "my_settings", settings)
        monkeypatch.setitem(sys.modules, "mine", module)
        exec(f"{PRELUDE}\n{text}\n{then}", vars(module))
        with event.install_recorder("numba:compile") as compilations:
            return f"{module.ask()} {'compiled' if compilations.buffer else 'loaded'}"

    return run


CALL = "\nask = cf.kernel(lambda: f(0))"
WAYS_TO_A_KERNEL = {
    "global": PLAIN,
    "attribute": "ask = cf.kernel(lambda: my_settings.inner.K)",
    "closure": "ask = (lambda k: cf.kernel(lambda: k))(K)",
    "array": "A = np.full(3, K)\nask = cf.kernel(lambda: A[1])",
    "enum": "class E(enum.IntEnum): a = K\nask = cf.kernel(lambda: E.a.value)",
    "tuple": "class T(typing.NamedTuple): a: int\nt = T(K)\nask = cf.kernel(lambda: t.a)",
    "default": "f = numba.njit(lambda x, k=K: k)" + CALL,
    "jitable": "@register_jitable\ndef f(x): return K" + CALL,
    "comprehension": "ask = cf.kernel(lambda: [K for _ in range(1)][0])",
    "inner function": "@cf.kernel\ndef ask():\n def inner(): return K\n return inner()",
}
OPAQUE_WAYS = {
    "overload": "def f(x): ...\noverload(f)(lambda x: lambda x: K)" + CALL,
    "vectorize": "f = numba.vectorize(lambda x: K)" + CALL,
    "intrinsic": "f = intrinsic(lambda t, x: (x(x), lambda c, b, s, a: a[0].type(K)))" + CALL,
}


@pytest.mark.parametrize("text", WAYS_TO_A_KERNEL.values(), ids=WAYS_TO_A_KERNEL)
def test_a_kernel_is_kept_until_a_value_that_it_reaches_changes(ask, text):
    assert [ask(text), ask(text), ask(text, K=22)] == ["1 compiled", "1 loaded", "22 compiled"]


@pytest.mark.parametrize("text", OPAQUE_WAYS.values(), ids=OPAQUE_WAYS)
def test_a_kernel_that_runs_the_users_python_as_it_compiles_is_not_kept(ask, tmp_path, text):
    assert [ask(text), ask(text, K=22)] == ["1 compiled", "22 compiled"]
    assert not list(tmp_path.rglob("*.kernel"))


def test_an_overloaded_method_keeps_only_its_users_from_the_cache(ask, tmp_path):
    define = "overload_method(numba.types.Integer, 'my_answer')(lambda x: lambda x: K)\n"
    assert ask(define + "ask = cf.kernel(lambda: np.int8(0).my_answer())") == "1 compiled"
    assert not list(tmp_path.rglob("*.kernel"))
    assert [ask(), ask()] == ["1 compiled", "1 loaded"]


def test_a_structs_method_is_followed_only_if_a_kernel_calls_it(ask):
    text = """
class S(Struct):
    def used(self): return [K for _ in range(1)][0]
    def unused(self): return OTHER
    python_only = ('start',)
    def start(self): return OTHER
ask = int
"""

    def key_for(K, other):
        ask(text, K, then=f"OTHER = {other}")
        methods = numba.typeof(sys.modules["mine"].S().compiled()).methods
        return kernel_key(lambda s: range(s.used()).start, [methods])

    assert key_for(1, 1) == key_for(1, 2) != key_for(22, 1)


def test_an_edit_that_the_kernel_does_not_reach_keeps_it(ask):
    assert [ask(), ask("\n\nUNUSED = 5\n" + PLAIN)] == ["1 compiled", "1 loaded"]


def test_a_helper_compiled_before_a_global_changed_does_not_spoil_the_cache(ask):
    text = "f = numba.njit(lambda x: K)" + CALL
    assert ask(text, then="ask()\nK = 22" + CALL) == "1 compiled"
    assert ask(text, K=22) == "22 compiled"


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:30], lambda whole: whole[:900] + bytes(512) + whole[1412:]]
)
def test_a_damaged_cache_mends_itself(ask, tmp_path, damage):
    ask()
    [path] = tmp_path.rglob("*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    assert [ask(), ask()] == ["1 compiled", "1 loaded"]


def test_a_change_in_numbas_private_api_costs_only_the_cache(ask, monkeypatch):
    ask()
    for name in ("_rebuild", "_reduce"):
        monkeypatch.delattr(numba.core.compiler.CompileResult, name)
    assert ask() == "1 compiled"


def test_with_nowhere_to_write_it_runs(ask, tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # Even root can't make a folder inside a file.
    keep_kernels_in(tmp_path / "file/cache", monkeypatch)
    assert [ask(), ask()] == ["1 compiled"] * 2


def test_with_a_full_disk_it_runs(tmp_path):
    pytest.importorskip("resource")
    script = (
        "import cfnumba as cf, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))\n"
        "print(cf.kernel(lambda: 1)())"
    )
    assert run_python("-Bc", script, NUMBA_CACHE_DIR=tmp_path).strip() == "1"


def test_compiling_leaves_garbage_collection_on(ask):
    class Watcher(event.Listener):
        def on_start(self, _):
            states.append(gc.isenabled())

        on_end = on_start

    states = []
    with event.install_listener("numba:compile", Watcher()):
        ask()
    assert states and all(states)


def test_kernels_of_one_name_from_two_processes_keep_apart_in_a_third(tmp_path):
    script = """
import sys, cfnumba as cf
kernels = [(lambda k: cf.kernel(lambda: k))(int(word)) for word in sys.argv[1:]]
print(*(kernel() for kernel in kernels * 2))
"""
    for words in "1", "2", "1 2":
        printed = run_python("-c", script, *words.split(), NUMBA_CACHE_DIR=tmp_path)
        assert printed.split() == words.split() * 2


def test_a_later_process_compiles_nothing_and_gets_the_bits_of_the_first(tmp_path):
    script = """
import cfnumba as cf, joblib
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    model = cf.SVDpp(n_epochs=5).fit(cf.make_ratings(10_000))
print(joblib.hash(model.item_factors_), bool(compilations.buffer))
"""
    fresh, cached = (
        run_python("-c", script, NUMBA_CACHE_DIR=tmp_path, PYTHONHASHSEED=seed).split()
        for seed in (1, 2)
    )
    assert fresh[1] == "True" and cached == [fresh[0], "False"]
