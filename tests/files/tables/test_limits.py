import subprocess
import sys

import pytest

from cfnumba import LimitError, memory
from cfnumba.files.tables import source
from cfnumba.files.tables.source import LONGEST_LINE
from cfnumba.progress import record_stages
from tests.files.tables.helpers import gzipped, parquet, zipped


@pytest.mark.parametrize("n_before", [1, 9000])
def test_the_longest_line(read, n_before):
    before = "user,item,rating\n" + "".join(f"{n},x,1\n" for n in range(n_before))
    longest = "a," + "y" * (LONGEST_LINE - 4) + ",1"
    assert read(before + longest + "\r\n").n_items == 2
    with pytest.raises(LimitError, match=f"Line {n_before + 2:,} is over the limit"):
        read(before + "a" + longest + "\r\n")


@pytest.mark.parametrize("pack", [gzipped, lambda data: zipped({"r.csv": data})])
def test_an_archive_that_unpacks_too_far(read, pack, monkeypatch):
    monkeypatch.setattr(source, "UNPACKED_FLOOR", 1_000_000)
    with pytest.raises(LimitError, match="unpacks to over"):
        read(pack(b"a,x,4\n" * 1_000_000))


def test_rows_beyond_memory_are_refused_before_they_are_read(read, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 150_000_000)
    for content in "a,x,4\n" * 10**6, parquet(user=[1] * 10**6, item=1):
        with record_stages() as stages, pytest.raises(LimitError, match="rows needs"):
            read(content)
        assert "Reading ratings" not in [stage.name for stage in stages]


# The room left is just over the 1 GiB that PyArrow's own allocator would take at once.
UNDER_A_LIMIT = """
import resource, sys, psutil
from cfnumba.files.tables.ratings import read_ratings
from cfnumba.errors import LimitError
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 1_080_000_000,) * 2)
for path in sys.argv[1:]:
    try:
        print(len(read_ratings(path)))
    except LimitError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_under_a_limit_on_address_space(write):
    paths = [
        write(gzipped(b"0" * 1_000_000) * 1000, "bomb.gz"),
        write("a,x\n" * 15_000_000, "many.csv"),
        write("".join(f"{n},x,4\n" for n in range(200_000)), "fits.csv"),
    ]
    command = [sys.executable, "-c", UNDER_A_LIMIT, *paths]
    bomb, many, fits = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert "unpacks to over" in bomb
    assert "rows needs" in many
    assert fits == "200000"
