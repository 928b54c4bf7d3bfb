import pytest

from cfnumba.files.tables.ratings import read_ratings


@pytest.fixture
def write(tmp_path):
    def write(content, name="r.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **options: read_ratings(write(content), **options)
