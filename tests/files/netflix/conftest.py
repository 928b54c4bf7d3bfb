import pytest

import cfnumba as cf
from cfnumba.files.netflix import loading


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(loading, "user_cache", lambda: folder)
    return folder


@pytest.fixture(scope="package")
def generated():
    return cf.make_ratings(600, n_users=40, n_items=30)


@pytest.fixture
def tiny(tmp_path):
    """A folder in Kaggle's layout, with the blocks out of order."""
    folder = tmp_path / "tiny"
    folder.mkdir()
    files = {
        "combined_data_1.txt": "10:\n7,5,2005-01-02\n2649429,1,1999-11-11\n2:\n7,3,2004-02-29\n",
        "combined_data_2.txt": "3:\n8,4,2005-12-31\n7,2,2005-06-01\n",
        "probe.txt": "10:\n7\n3:\n8\n",
        "qualifying.txt": "3:\n2649429,2005-03-04\n2:\n2649429,2005-03-05\n8,2005-03-06\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder
