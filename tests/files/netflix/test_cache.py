import os

import pytest

import cfnumba as cf
from cfnumba.files.netflix import loading
from tests.files.netflix.rows import contents


@pytest.fixture
def parses(monkeypatch):
    """Grows by one whenever the text is parsed."""
    calls, parse = [], loading._parse
    monkeypatch.setattr(loading, "_parse", lambda *given: calls.append(given) or parse(*given))
    return calls


def test_the_second_load_parses_nothing_and_leaves_the_folder_alone(generated, tmp_path, parses):
    cf.write_netflix(generated, tmp_path)
    before = sorted(tmp_path.iterdir())
    first, second = cf.load_netflix(tmp_path), cf.load_netflix(tmp_path)
    assert len(parses) == 1
    assert contents(second) == contents(first)
    assert second.train.synthetic
    assert sorted(tmp_path.iterdir()) == before


def test_an_edit_that_keeps_the_size_and_date_is_seen(tiny, cache_folder):
    cf.load_netflix(tiny)
    file = tiny / "combined_data_1.txt"
    status = file.stat()
    file.write_text(file.read_text().replace("7,3,", "7,4,"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cf.load_netflix(tiny).train.values[0] == 4
    assert len(list(cache_folder.glob("netflix/*"))) == 1


def test_a_removed_file_is_seen(tiny):
    cf.load_netflix(tiny)
    (tiny / "probe.txt").unlink()
    for _ in "parsed", "cached":
        data = cf.load_netflix(tiny)
        assert (len(data.train), data.probe) == (5, None)


def test_a_damaged_copy_only_costs_time(tiny, cache_folder, parses):
    expected = contents(cf.load_netflix(tiny))
    (copy,) = cache_folder.glob("netflix/*")
    whole = copy.read_bytes()
    for k in range(0, len(whole), 149):
        for damaged in whole[:k], whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :]:
            copy.write_bytes(damaged)
            assert contents(cf.load_netflix(tiny)) == expected
    copy.write_bytes(b"")
    parses.clear()
    cf.load_netflix(tiny), cf.load_netflix(tiny)
    assert len(parses) == 1


def test_a_damaged_shape_never_shortens_a_column(tmp_path, cache_folder):
    cf.write_netflix(cf.make_ratings(9000, n_items=40), tmp_path)
    n_rows = len(cf.load_netflix(tmp_path).train)
    (copy,) = cache_folder.glob("netflix/*")
    before, shape, after = copy.read_bytes().rpartition(f"({n_rows},)".encode())
    assert shape
    copy.write_bytes(before + b"(1000,)" + after)
    assert len(cf.load_netflix(tmp_path).train.times) == n_rows


def test_an_unwritable_cache_only_costs_time(tiny, cache_folder):
    (cache_folder / "netflix").write_text("a file where the folder should be")
    with pytest.warns(cf.Notice, match="Could not keep a binary copy"):
        assert len(cf.load_netflix(tiny).train) == 3
