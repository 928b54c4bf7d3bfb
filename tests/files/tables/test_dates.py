import numpy as np
import pandas as pd
import pytest

from cfnumba import DataError, Notice
from cfnumba.data.columns import dates
from tests.files.tables.helpers import parquet, workbook

MOMENTS = pd.to_datetime(["2020-03-04 17:30", "2021-12-25 09:05"]).as_unit("s")
SECONDS = [1583343000, 1640423100]
MIDNIGHTS = [1583280000, 1640390400]


def dated(times, name="date"):
    return f"user;item;rating;{name}\n" + "".join(f"{n};x;3;{t}\n" for n, t in enumerate(times))


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.000Z", "%Y-%m-%d %H:%M:%S UTC"),
        *("%Y/%m/%d", "%Y%m%d", "%Y%m%d%H%M%S", "%Y-%m-%d %I:%M %p"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%d/%m/%Y, %H:%M:%S"),
        *("%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT"),
        *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S +0000 %Y", "%d%m%Y", "%m%d%Y", "%Y%m%d%H%M"),
    ],
)
def test_unambiguous_spellings(read, spelling):
    expected = SECONDS if "%M" in spelling else MIDNIGHTS
    assert read(dated(MOMENTS.strftime(spelling))).seconds().tolist() == expected


@pytest.mark.parametrize(
    "times",
    [
        SECONDS,
        [f"{t}.00" for t in SECONDS],
        [t * 1000 for t in SECONDS],
        [t * 10**9 for t in SECONDS],
        ["2020-03-04T18:30:00+01:00", "2021-12-25 09:05"],
        [t / 86400 + 25569 for t in SECONDS],
    ],
)
def test_numbers_and_zones(read, times):
    assert read(dated(times)).seconds().tolist() == SECONDS


@pytest.mark.parametrize(
    "times", [MOMENTS, MOMENTS.tz_localize("UTC").tz_convert("Asia/Tokyo"), SECONDS]
)
def test_parquet_times(read, times):
    content = parquet(user=[1, 2], item=[1, 1], rating=[3, 4], time=times)
    assert read(content).seconds().tolist() == SECONDS


def test_a_time_may_be_missing(read):
    seconds = read(dated(["", "25/12/2021", "n/a", "25/12/2021 09:05"])).seconds()
    np.testing.assert_array_equal(seconds, [np.nan, MIDNIGHTS[1], np.nan, SECONDS[1]])


def test_ambiguous_dates_stop_only_the_work_that_uses_time(read):
    content = dated(["01/01/2020", "04/03/2020"])
    ratings = read(content)
    assert ratings.n_ratings == 2
    assert ratings.times is None
    for part in "r.csv", "Line 3", "'04/03/2020'", "%d/%m/%Y", "%m/%d/%Y", "--date-format":
        assert part in ratings.why_no_time()
    assert read(content, date_format="%d/%m/%Y").seconds()[1] == MIDNIGHTS[0]


def test_a_late_row_settles_the_order_for_all(read, monkeypatch):
    monkeypatch.setattr(dates, "_BATCH", 2)
    assert read(dated(["04/03/2020"] * 5 + ["25/12/2021"])).seconds()[0] == MIDNIGHTS[0]


@pytest.mark.parametrize(
    "times",
    [
        ["25/12/2021", "12/25/2021"],
        ["2020-03-04", "2020-02-30"],
        ["2020-03-04", "now"],
        ["2020-03-04", "9999-12-31"],
        ["1583343000", "inf"],
        ["20200304", "20200230"],
    ],
)
def test_a_time_that_does_not_fit_is_placed(read, times):
    assert f"Line 3 has the time {times[1]!r}" in read(dated(times)).time_problem


def test_a_format_that_was_given_must_fit(read):
    with pytest.raises(DataError, match="Line 2 has the time '12/25/2021'"):
        read(dated(["12/25/2021"]), date_format="%d/%m/%Y")


def test_day_numbers_under_another_name_are_not_taken_for_1970(read):
    content = dated([t // 86400 + 25569 for t in SECONDS], name="time")
    assert "'spreadsheet' and 'epoch'" in read(content).time_problem
    assert read(content, date_format="spreadsheet").seconds().tolist() == MIDNIGHTS


def test_seconds_are_not_read_as_day_numbers(read):
    with pytest.raises(DataError, match="Line 2 has the time"):
        read(dated(SECONDS), date_format="spreadsheet")


@pytest.mark.parametrize(
    ("times", "dates"),
    [
        ([201911, 202002], ["2019-11", "2020-02"]),
        ([991231, "000131"], ["1999-12-31", "2000-01-31"]),
        ([1999, 2004], ["1999", "2004"]),
        ([1022020, 25122019], ["2020-02-01", "2019-12-25"]),
        (["20200304.0", "20211225.0"], ["2020-03-04", "2021-12-25"]),
    ],
)
def test_dates_in_digits_alone(read, times, dates):
    expected = np.array(dates, "datetime64[s]").astype(int).tolist()
    assert read(dated(times)).seconds().tolist() == expected
    assert read(dated(times * 5, name="timestamp")).seconds().tolist() == expected * 5


@pytest.mark.parametrize(
    "times", [[200304, 211205], [1022020, 3042020], [123456, 987654], [*SECONDS, *[10**12] * 3]]
)
def test_numbers_that_may_not_be_seconds_are_never_taken_for_them(read, times):
    ratings = read(dated(times))
    assert ratings.times is None
    assert "--date-format" in ratings.time_problem


@pytest.mark.parametrize("row", [0, 7, 250])
def test_a_stray_zero_has_the_same_effect_wherever_it_is(read, row, monkeypatch):
    monkeypatch.setattr(dates, "_BATCH", 100)
    times = [20200301 + n % 28 for n in range(300)]
    times[row] = 0
    assert f"Line {row + 2} has the time '0'" in read(dated(times)).time_problem


@pytest.mark.parametrize("name", ["order_date", "t_dat", "InvoiceDate", "When", "watched_on"])
def test_any_one_column_of_dates_is_the_time(read, name):
    content = f"user,item,rating,release_date,{name}\na,x,4,1999-01-01,2020-03-04\n"
    assert read(content).seconds().tolist() == MIDNIGHTS[:1]


def test_of_two_columns_of_dates_neither_is_guessed(read):
    content = "user,item,rating,sent,came\na,x,4,2020-03-04,2021-12-25\n"
    with pytest.warns(Notice, match="'sent' and 'came' could be the time"):
        assert read(content).times is None
    assert read(content, time="came").seconds().tolist() == MIDNIGHTS[1:]


def test_a_workbook_has_dates_of_its_own(read):
    rows = [(n, 1, 3, moment) for n, moment in enumerate(MOMENTS.to_pydatetime())]
    content = workbook(Sheet=[["user", "item", "rating", "when"], *rows])
    assert read(content).seconds().tolist() == SECONDS


@pytest.mark.parametrize(
    "time",
    [
        *(1711360800.25, "1711360800,25", 1711360800250, 1711360800250000, 1711360800250000000),
        *("2024-03-25T10:00:00.250Z", "2024-03-25 10:00:00,250", "2024-03-25T12:00:00.25+02:00"),
        *("25/03/2024 10:00:00.25", "Mar 25, 2024 10:00:00.25 AM", "25.03.2024 10:00:00,25"),
        *("3/25/2024 11:00:00.250 +0100", 45376 + 36000.25 / 86400),
        pd.Timestamp("2024-03-25 10:00:00.25"),
        pd.Timestamp("2024-03-25 11:00:00.25+01:00"),
    ],
)
def test_fractions_of_a_second_are_kept(time):
    assert dates.read_times(pd.Series([time], name="date"), None, str).tolist() == [1711360800.25]
