"""The manual's examples run, and its links and tables are true."""

import re

import pytest

import cfnumba as cf
from cfnumba.jit.cache import kernel_home
from cfnumba.models.registry import MODELS
from tests.manual import PAGES, examples
from tests.processes import run_python

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join([*examples(page), "print('ran')"]), "utf-8")
    caches = {"XDG_CACHE_HOME": tmp_path, "NUMBA_CACHE_DIR": kernel_home()}
    assert run_python("example.py", cwd=tmp_path, **caches).endswith("ran\n")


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
