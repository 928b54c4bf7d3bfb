import pytest

from cfnumba.data.synthetic import make_ratings
from cfnumba.runner import report


@pytest.fixture(scope="session")
def small():
    return make_ratings(4000, n_users=100, n_items=300)


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def quick_study(in_empty_folder, monkeypatch):
    """Studies run in an empty folder and without their report, which takes most of their time."""
    monkeypatch.setattr(report, "write_report", lambda folder: folder / "report.html")
