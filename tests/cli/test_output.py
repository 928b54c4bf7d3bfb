import csv
import io
import json
import sys
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from cfnumba.cli import output
from cfnumba.cli.options import Format
from cfnumba.files.spreadsheet import unescape_cell
from cfnumba.text import CONTROLS

TEXTS = st.lists(st.text(min_size=1) | st.text("=+-@'\", \r\n\x1b\x9b1", min_size=1), min_size=1)


def printed(frame, form, **options):
    with redirect_stdout(io.StringIO()) as out:
        output.print_frame(frame, form, **options)
    return out.getvalue()


def of_texts(texts):
    return pd.DataFrame({"item": pd.Series(texts, dtype=object), "score": -1.5})


def test_a_table_lines_up_and_leaves_missing_cells_empty():
    frame = pd.DataFrame({"item": ["映画", None], "rank": [1, 10], "score": [np.nan, 0.126]})
    assert printed(frame, Format.TABLE, formats={"score": ".2f"}).splitlines() == [
        "item  rank  score",
        "----  ----  -----",
        "映画     1",
        "        10   0.13",
    ]


def test_a_table_shows_markup_escapes_and_long_ids_in_full():
    long = "x" * 500
    lines = printed(of_texts(["[bold]x :smile:", "\x1b[2Ja\nb", long]), Format.TABLE).splitlines()
    assert [line.removesuffix("-1.5000").strip() for line in lines[2:]] == [
        "[bold]x :smile:",
        r"\x1b[2Ja\nb",
        long,
    ]
    assert cell_len(lines[2]) < 120


def test_on_a_narrow_terminal_a_last_column_of_text_goes_below_its_row(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "20")
    output.print_frame(
        pd.DataFrame({"rank": [1, 2], "item": "Up", "because": ["Heat, rated 5", ""]})
    )
    assert capsys.readouterr().out.splitlines()[2:] == [
        "   1  Up",
        "      because: Heat, rated 5",
        "   2  Up",
    ]


@given(TEXTS)
def test_json_is_verbatim_and_safe_to_show(texts):
    text = printed(of_texts(texts), Format.JSON)
    assert [row["item"] for row in json.loads(text)] == texts
    assert not CONTROLS.search(text.replace("\n", ""))


@given(TEXTS)
def test_csv_reads_back_the_same(texts):
    _, *rows = csv.reader(io.StringIO(printed(of_texts(texts), Format.CSV), newline=""))
    assert [unescape_cell(item) for item, _ in rows] == texts


def test_csv_escapes_formulas_and_not_numbers():
    lines = printed(of_texts(["=1+1", "-7"]), Format.CSV).splitlines()
    assert lines == ["item,score", "'=1+1,-1.5", "-7,-1.5"]


@pytest.mark.parametrize("form", Format)
@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_an_escape_sequence_reaches_no_terminal(capsys, monkeypatch, form, kind):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.print_frame(pd.DataFrame({"\x1b[1m": ["\x1b[2J", "\x9b2J"]}, dtype=kind), form)
    shown = capsys.readouterr().out
    assert "1b[2J" in shown and not CONTROLS.search(shown.replace("\n", ""))


def test_json_has_null_for_what_is_no_number():
    frame = pd.DataFrame({"score": [np.nan, -np.inf, 1.0], "item": ["a", None, "c"]})
    rows = json.loads(printed(frame, Format.JSON))
    assert [list(row.values()) for row in rows] == [[None, "a"], [None, None], [1.0, "c"]]


@pytest.mark.parametrize("n_rows", [0, 5])
def test_csv_and_json_keep_every_digit(n_rows):
    frame = pd.DataFrame({"user": 2**53 + np.arange(n_rows), "100%": np.arange(n_rows) / 7})
    assert json.loads(printed(frame, Format.JSON)) == frame.to_dict("records")
    assert printed(frame, Format.CSV) == frame.to_csv(index=False, lineterminator="\n")
    assert len(printed(frame, Format.TABLE).splitlines()) == n_rows + 2
