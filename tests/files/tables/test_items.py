import pytest

from cfnumba import DataError
from cfnumba.files.tables.titles import read_items
from tests.files.tables.helpers import gzipped

ITEMS = ["Amélie", "Up, Up and Away", "007", "=1+1"]
LINES = "Amélie\nUp, Up and Away\n007\n'=1+1\n"

FILES = {
    "lines": LINES,
    "padded": "\n  " + LINES.replace("\n", " \r\n\r\n"),
    "pasted": f"```\n{LINES}```\n",
    "windows": LINES.encode("cp1252"),
    "utf-16": LINES.encode("utf-16"),
    "packed": gzipped(LINES.encode()),
    "header": "Movie ID\n" + LINES,
    "quoted": '"title"\n"Amélie"\n"Up, Up and Away"\n"007"\n"\'=1+1"\n',
    "first column": 'item,stock\nAmélie,1\n"Up, Up and Away",2\n007,3\n,\n=1+1,4\n',
    "last column": "stock,name\n1,Amélie\n2,Up, Up and Away\n3,007\n4,=1+1\n",
    "ids beat titles": "title;sku\na;Amélie\nb;Up, Up and Away\nc;007\nd;=1+1\n",
}


@pytest.mark.parametrize("name", FILES)
def test_the_same_items(write, name):
    assert read_items(write(FILES[name]), known=()) == ITEMS


@pytest.mark.parametrize("first", ["Wine", "Beer, dark"])
def test_a_known_item_is_no_header(write, first):
    assert read_items(write(f"{first}\nBread\n"), known={first}) == [first, "Bread"]


def test_an_error_names_the_file(tmp_path):
    with pytest.raises(DataError, match=r"absent\.txt"):
        read_items(tmp_path / "absent.txt", known=())


def test_a_row_of_totals_is_no_item(write):
    with pytest.raises(DataError, match="totals"):
        read_items(write("item,stock\nUp,2\nTotal,2\n"), known=())
