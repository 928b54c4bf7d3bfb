import psutil
import pytest

import cfnumba as cf
from cfnumba.memory import available_bytes, require_memory


def test_a_refusal_gives_the_size_and_the_remedy():
    with pytest.raises(cf.LimitError, match=r"Juggling needs 9,000,000\.00 GB.*Drop one\."):
        require_memory(9e15, "Juggling", "Drop one.")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs ulimit -v")
def test_an_address_space_limit_counts():
    process = psutil.Process()
    limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 200_000_000, limits[1]))
    try:
        assert available_bytes() == pytest.approx(200_000_000, rel=0.2)
    finally:
        process.rlimit(psutil.RLIMIT_AS, limits)


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("cfnumba.memory._CONTAINER_LIMIT", limit := tmp_path / "memory.max")
    limit.write_text("max\n")
    assert available_bytes() > 0
    limit.write_text("1000\n")
    assert available_bytes() == 0
