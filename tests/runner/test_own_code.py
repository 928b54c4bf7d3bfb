import random
import shutil
import sys
from pathlib import Path

import pytest

import cfnumba as cf
from cfnumba.runner.own_code import load_class, pack
from tests.processes import run_python

UNPACK = """
import pathlib, sys
from cfnumba.runner.own_code import unpack
value = unpack(pathlib.Path(sys.argv[1]).read_bytes())
print(type(value).__module__, value.number)
"""


@pytest.fixture(autouse=True)
def forgotten_afterwards(in_empty_folder):
    yield
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_a_file_becomes_the_module_of_its_name_and_is_loaded_again_when_edited():
    write("my_model.py", "class Mine: number = 1")
    first = load_class("my_model.py:Mine", Path())
    assert Path(sys.modules["my_model"].__file__).samefile("my_model.py")
    assert first is sys.modules["my_model"].Mine is load_class("my_model.py:Mine", Path())
    write("my_model.py", "class Mine: number = 2")
    assert load_class("my_model.py:Mine", Path()).number == 2


def test_a_file_never_takes_the_place_of_another_module():
    names = ["random.py", "colorsys.py", "a/my_model.py", "b/my_model.py"]
    for name in names:
        write(name, f"class Mine: file = {name!r}")
    classes = [load_class(f"{name}:Mine", Path()) for name in names]
    assert [each.file for each in classes] == names and sys.modules["random"] is random
    assert [each.__module__ in ("colorsys", "my_model") for each in classes] == [0, 0, 1, 0]


def test_a_worker_without_the_files_gets_the_same_modules(tmp_path):
    write("code/my_parts/inner/__init__.py", "from .numbers import SEVEN")
    write("code/my_parts/inner/numbers.py", "SEVEN = 7")
    write("code/my_model.py", "from my_parts.inner import SEVEN\nclass Mine: number = SEVEN")
    mine = load_class("my_model.py:Mine", Path("code"))
    (packed := tmp_path / "packed").write_bytes(pack(mine(), [mine]))
    with_files = run_python("-c", UNPACK, packed, XDG_CACHE_HOME=tmp_path)
    shutil.rmtree("code")
    assert run_python("-c", UNPACK, packed, XDG_CACHE_HOME=tmp_path) == with_files
    assert with_files.split() == ["my_model", "7"]


SIMILARITY = """
import cfnumba as cf

class Overlap(cf.Similarity):
    damping: float = 1.0

    def weight(self, s):
        return s.n / (s.count_a + s.count_b + self.damping)
"""


def test_a_similarity_of_one_s_own_is_swept_and_counts_as_code(small, quick_study):
    write("my_measure.py", SIMILARITY)
    values = ["my_measure.py:Overlap", {"model": "my_measure.py:Overlap", "damping": 500.0}]
    experiment = {"models": [{"model": "item-knn", "grid": {"similarity": values}}]}
    runs = cf.run_experiment(experiment, small, "out")
    train, test = cf.random_split(small)
    models = (
        cf.ItemKNN(similarity=sys.modules["my_measure"].Overlap(damping=d)) for d in (1.0, 500.0)
    )
    expected = [cf.evaluate(model.fit(train), test).rmse for model in models]
    assert runs["rmse"].tolist() == pytest.approx(expected, rel=1e-6) and len(set(expected)) == 2
    write("my_measure.py", SIMILARITY + "# Edited.")
    assert not (cf.run_experiment(experiment, small, "out")["key"] == runs["key"]).any()
