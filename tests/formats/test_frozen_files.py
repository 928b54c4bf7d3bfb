import json
import shutil

import pytest

import cfnumba as cf
from cfnumba.models.core.storage import FORMAT_VERSION
from cfnumba.models.registry import MODELS
from cfnumba.runner.report import write_report
from tests.formats.freeze import HOME, answers, later_answers, study_figures


def expected(path):
    return json.loads((path.parent / "expected.json").read_text())[path.name]


def every(pattern):
    paths = sorted(HOME.glob(f"version-*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(HOME)))


def test_every_version_has_its_samples():
    for version in range(1, FORMAT_VERSION + 1):
        folder = HOME / f"version-{version}"
        listed = json.loads((folder / "expected.json").read_text())
        assert "study" in listed and all((folder / name).exists() for name in listed)


@every("*.cfm")
def test_a_saved_model_gives_the_answers_that_it_gave(path):
    model = cf.load_model(path)
    assert type(model) is MODELS[path.name.partition(".")[0]]
    later = {} if path.parent.name == "version-1" else later_answers(model)
    for name, figures in (answers(model) | later).items():
        assert figures == pytest.approx(expected(path)[name], abs=1e-4), name


@every("study")
def test_a_stored_study_gives_its_figures_and_its_report(path, tmp_path):
    assert study_figures(path) == expected(path)
    page = write_report(shutil.copytree(path, tmp_path / "study")).read_text("utf-8")
    assert all(f"{rmse:.4f}" in page for rmse in expected(path)["rmse"])
