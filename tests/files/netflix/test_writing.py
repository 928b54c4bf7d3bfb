from collections import defaultdict

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.data import grouping
from cfnumba.files.netflix import writing
from tests.files.netflix.rows import contents, rows_of


@pytest.mark.parametrize("layout", ["original", "kaggle"])
def test_each_users_last_nine_are_held_out_a_third_as_probe(
    layout, generated, tmp_path, monkeypatch
):
    monkeypatch.setattr(grouping, "_STRETCH", 100)
    cf.write_netflix(generated, tmp_path, layout)
    histories, train, probe, qualifying = defaultdict(list), set(), set(), set()
    for row in rows_of(generated):
        histories[row[0]].append(row)
    for history in histories.values():
        last = history[1:][::-1][:9]
        train |= set(history) - set(last)
        probe |= set(last[1::3])
        qualifying |= {(user, item, None, day) for user, item, _, day in last[::3] + last[2::3]}
    loaded = contents(cf.load_netflix(tmp_path))
    assert list(map(sorted, loaded)) == list(map(sorted, [train, probe, qualifying]))


def test_the_files_are_spelt_as_netflixs(tmp_path):
    days = ["2005-01-01T10:00", "2005-01-02", "2005-01-03", "2005-01-04"]
    ratings = cf.Ratings.from_arrays([7, 7, 7, 8], [1, 2, 1_000, 1], [5, 4, 3, 2], days)
    cf.write_netflix(ratings, tmp_path, "kaggle")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "combined_data_1.txt": "1:\n7,5,2005-01-01\n8,2,2005-01-04\n",
        "combined_data_2.txt": "2:\n7,4,2005-01-02\n",
        "probe.txt": "2:\n7\n",
        "qualifying.txt": "1000:\n7,2005-01-03\n",
    }


def test_a_folder_in_use_is_not_overwritten(tiny, generated):
    before = contents(cf.load_netflix(tiny))
    with pytest.raises(cf.DataError, match="Name a new folder"):
        cf.write_netflix(generated, tiny, "kaggle")
    assert contents(cf.load_netflix(tiny)) == before


def test_an_interrupted_write_leaves_nothing(generated, tmp_path, monkeypatch):
    def fill_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(writing, "_write_joined", fill_disk)
    with pytest.raises(OSError, match="No space"):
        cf.write_netflix(generated, tmp_path / "new")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((1, 2, 3), "a date"),
        ((1, 2, 3, "2040-01-01"), "a date"),
        ((1, 2, 3.5, 0), "a whole rating"),
        ((1, 2, None, 0), "a whole rating"),
        (("ana", 2, 3, 0), "an id"),
        ((1, 10**7, 3, 0), "an id"),
    ],
)
def test_data_that_the_format_cannot_hold_is_refused(row, message, tmp_path):
    with pytest.raises(cf.DataError, match=message):
        cf.write_netflix([row], tmp_path)


def test_predictions_follow_the_qualifying_file(tiny, tmp_path):
    cf.write_qualifying(tmp_path / "out.txt", cf.load_netflix(tiny), [3, 4.25, 1.23456])
    assert (tmp_path / "out.txt").read_text() == "3:\n3.0000\n2:\n4.2500\n1.2346\n"


@pytest.mark.parametrize("predictions", [[3, 4], [3, np.nan, 4], ["3", "4", "5"], np.ones((3, 1))])
def test_bad_predictions_leave_the_earlier_file(predictions, tiny, tmp_path):
    (tmp_path / "out.txt").write_text("earlier")
    with pytest.raises(cf.DataError, match=r"Expected 3 numbers|Prediction 1"):
        cf.write_qualifying(tmp_path / "out.txt", cf.load_netflix(tiny), predictions)
    assert (tmp_path / "out.txt").read_text() == "earlier"


def test_predictions_need_a_qualifying_set(tiny, tmp_path):
    (tiny / "qualifying.txt").unlink()
    with pytest.raises(cf.DataError, match="no qualifying set"):
        cf.write_qualifying(tmp_path / "out.txt", cf.load_netflix(tiny), [])
