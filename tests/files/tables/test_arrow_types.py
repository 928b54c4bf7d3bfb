import io
import uuid
from datetime import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest

import cfnumba as cf

IDS = [uuid.UUID(int=n * 2**100 + 255) for n in (1, 2, 1)]
TEXTS = list(map(str, IDS))
TIMES = ["2024-03-25 10:00:00.25", "2024-03-26 10:00:00.50", "2024-03-27 10:00:00.75"]
MOMENTS = list(map(datetime.fromisoformat, TIMES))
PLAIN = {"user": TEXTS, "item": ["a", "b", "c"], "rating": [4, 2.5, 1], "time": TIMES}
COLUMNS = {
    "uuid": ("user", pa.array([each.bytes for each in IDS], pa.uuid())),
    "views of ids": ("user", pa.array(TEXTS, pa.string_view())),
    "large ids": ("user", pa.array(TEXTS, pa.large_string())),
    "views of times": ("time", pa.array(TIMES, pa.string_view())),
    "large times": ("time", pa.array(TIMES, pa.large_string())),
    "coded times": ("time", pa.array(TIMES).dictionary_encode()),
    "zoned times": ("time", pa.array(MOMENTS, pa.timestamp("ns", "UTC"))),
    "decimal times": ("time", pa.array([Decimal(str(pd.Timestamp(t).timestamp())) for t in TIMES])),
    "half floats": ("rating", pa.array(PLAIN["rating"]).cast(pa.float16())),
    "decimals": ("rating", pa.array(map(Decimal, PLAIN["rating"]))),
    "views of ratings": ("rating", pa.array(["4", "2.5", "1"], pa.string_view())),
}
if hasattr(pa, "json_"):  # From pyarrow 19.
    COLUMNS["json ids"] = "item", pa.array(PLAIN["item"], pa.json_())
ONLY_IN_MEMORY = {
    "runs": ("user", pc.run_end_encode(pa.array(TEXTS))),
    "coded views": (
        "user",
        pa.DictionaryArray.from_arrays(
            pa.array([0, 1, 0], pa.uint8()), pa.array(TEXTS[:2], pa.string_view())
        ),
    ),
}


def as_parquet(table):
    if pa.string_view() in table.schema.types and pa.__version__.startswith("18."):
        pytest.skip("this pyarrow can't write views to Parquet")
    pyarrow.parquet.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


def assert_plain(ratings):
    pd.testing.assert_frame_equal(ratings.to_frame(), cf.Ratings.from_frame(PLAIN).to_frame())


@pytest.mark.parametrize("name", COLUMNS)
def test_in_parquet(read, name):
    assert_plain(read(as_parquet(pa.table(PLAIN | dict([COLUMNS[name]])))))


@pytest.mark.parametrize("name", COLUMNS | ONLY_IN_MEMORY)
def test_in_frames(name):
    table = pa.table(PLAIN | dict([(COLUMNS | ONLY_IN_MEMORY)[name]]))
    assert_plain(cf.Ratings.from_frame(table))
    wrapped = {role: pd.arrays.ArrowExtensionArray(table[role]) for role in PLAIN}
    assert_plain(cf.Ratings.from_frame(pd.DataFrame(wrapped)))


def test_in_features(write):
    table = pa.table({"id": COLUMNS["uuid"][1], "tag": pa.array(["x", "y", "z"], pa.string_view())})
    for source in table, write(as_parquet(table)):
        assert cf.read_features(source).ids.labels.tolist() == sorted(set(TEXTS))
