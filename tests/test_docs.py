"""The manual's examples run, and its links and tables are true."""

import re
import runpy

import pytest

import cfnumba as cf
from cfnumba.jit.cache import kernel_home
from cfnumba.models.registry import MODELS
from tests.manual import PAGES, examples
from tests.processes import keep_kernels_in, run_python

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    script = tmp_path / "example.py"
    script.write_text("\n".join([*examples(page), "print('ran')"]), "utf-8")
    keep_kernels_in(kernel_home(), monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":  # One page shows that nothing needs to be imported beforehand.
        assert run_python(script, cwd=tmp_path).endswith("ran\n")
    else:
        runpy.run_path(str(script), run_name="__main__")
        assert capsys.readouterr().out.endswith("ran\n")


@every_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_model_and_parameter_is_described():
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text("utf-8") for page in PAGES)))
    for name, kind in MODELS.items():
        assert {name, kind.__name__, *kind().get_params(deep=False)} <= words


def test_every_public_name_is_mentioned():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in cf.__all__ if name not in text] == []
