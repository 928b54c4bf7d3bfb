import re
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf

MOMENT = 1_580_428_800  # 2020-01-31


def timed(times):
    return cf.Ratings.from_arrays(range(len(times)), range(len(times)), times=times)


@pytest.mark.parametrize(
    "time",
    [
        MOMENT,
        float(MOMENT),
        MOMENT * 1000,
        MOMENT * 10**9,
        str(MOMENT),
        20200131,
        "20200131",
        "2020-01-31",
        "2020-01-31T01:00:00+01:00",
        date(2020, 1, 31),
        datetime(2020, 1, 31, tzinfo=UTC),
        np.datetime64("2020-01-31"),
        pd.Timestamp("2020-01-31 09:00", tz="Asia/Tokyo"),
    ],
    ids=repr,
)
def test_every_spelling_is_the_same_moment(time):
    np.testing.assert_array_equal(timed([time, None]).seconds(), [MOMENT, np.nan])


def test_times_outside_four_bytes_are_kept():
    times = [-(2**31), 2**31 + 5]
    assert timed(times).seconds().tolist() == times


@pytest.mark.parametrize(
    ("times", "reason"),
    [
        ([None, None], "no times"),
        ([0, 0, None], "the same"),
        (["2020-01-31", "03/04/2020"], "Row 1 .* has the time '03/04/2020'"),
        ([1, np.inf], "Row 1 .* has the time 'inf'"),
    ],
)
def test_unusable_times_give_a_reason_and_no_error(times, reason):
    assert re.search(reason, timed(times).why_no_time())


def test_a_time_with_no_zone_does_not_take_that_of_the_row_above():
    times = ["2020-01-31T01:00:00+01:00", "2020-01-31 00:00", datetime(2020, 1, 31)]
    assert timed(times).seconds().tolist() == [MOMENT] * 3
