import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba.data.ids import encode_ids, id_text

any_ids = st.lists(
    st.integers(-3, 3)
    | st.integers(2**53, 2**53 + 2)
    | st.integers(2**63 - 1, 2**63 + 1)
    | st.sampled_from([1.0, 0.5, -0.0, "1", "01", "-0", "NA", "nan", "é", "e\u0301", "²", "٣"])
)


def vocabulary(*ids):
    return encode_ids(ids, "user")[0]


@given(any_ids, any_ids)
@example(["a\0b", "a\0c"], ["a"])
@example(["\ud800", "\ud801"], ["a"])
def test_ids_match_exactly_when_their_text_does(known, asked):
    ids, codes = encode_ids(known, "user")
    texts = [id_text(label) for label in ids.labels]
    assert len(set(texts)) == len(texts)
    assert [texts[code] for code in codes] == [id_text(label) for label in known]
    others = vocabulary(*asked)
    expected = [texts.index(t) if (t := id_text(i)) in texts else -1 for i in others.labels]
    assert ids.find(others).tolist() == expected


def test_what_is_one_id_and_what_is_two():
    assert len(vocabulary(7, 7.0, "7")) == len(vocabulary("é", "e\u0301")) == 1
    assert len(vocabulary("007", "7")) == len(vocabulary(2**53, 2**53 + 1)) == 2
    assert len(vocabulary(2**53, 2**53 + 1, 0.5)) == 3


@pytest.mark.parametrize("dtype", [np.uint8, "Int64", float, "category", "string", object])
def test_numbers_sort_by_value_in_any_type(dtype):
    ids, codes = encode_ids(pd.Series([10, 9, 10]).astype(dtype), "user")
    assert codes.tolist() == [1, 0, 1]
    assert ids.find(vocabulary(9, 10, 11)).tolist() == [0, 1, -1]


def test_extending_keeps_the_codes_and_the_types():
    assert vocabulary(5, 9).extended(vocabulary("9", "ana")).labels.tolist() == [5, 9, "ana"]


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_id_is_named_with_its_row(missing):
    with pytest.raises(cf.DataError, match=r"Row 1 .* no user"):
        vocabulary("a", missing)
