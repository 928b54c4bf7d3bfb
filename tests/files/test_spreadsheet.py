import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfnumba.files.spreadsheet import escape_cell, unescape_cell


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(1)", "\t=1", "\r=1", " =1", "-5\n"])
def test_a_formula_stays_text(text):
    assert escape_cell(text).startswith("'" + text)


@pytest.mark.parametrize("text", ["7", "-5", "+3.5", "-1e-07", "007", "Heat", "'tis", "a=b", ""])
def test_numbers_and_plain_text_are_left_alone(text):
    assert escape_cell(text) == unescape_cell(text) == text


@settings(max_examples=500)
@given(st.text("'=-5a \t", max_size=5))
def test_any_text_survives_trimming_and_comes_back(text):
    assert unescape_cell(escape_cell(text).strip()) == text
