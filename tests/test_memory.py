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


V1, V2 = "memory.limit_in_bytes", "memory.max"
JOB, NO_LIMIT = "slurm/uid_7/job_1", 2**63 - 4096
CGROUPS = {
    "a container": ("0::/", {V2: 9000, "memory.stat": "anon 900\nshmem 100\nfile 7000"}),
    "a systemd slice above the unit": (
        "0::/work.slice/fit.service",
        {
            "work.slice/fit.service/memory.max": "max",
            "work.slice/memory.max": 9000,
            "work.slice/memory.stat": "anon 1000",
            "other.slice/memory.max": 1,
        },
    ),
    "a Slurm job above its step, in version 1": (
        f"5:cpu,cpuacct:/\n4:memory:/{JOB}/step_0\n0::/",
        {
            f"memory/{JOB}/step_0/{V1}": NO_LIMIT,
            f"memory/{JOB}/{V1}": 9000,
            f"memory/{JOB}/memory.stat": "rss 0\nshmem 50\ntotal_rss 950\ntotal_shmem 50",
        },
    ),
    "a version 1 container, which sees the end of its path": (
        "4:memory:/docker/3fa9/inner",
        {
            f"memory/{V1}": NO_LIMIT,
            f"memory/inner/{V1}": 9000,
            "memory/inner/memory.stat": "total_rss 1000",
        },
    ),
}


@pytest.mark.parametrize(("membership", "files"), CGROUPS.values(), ids=CGROUPS)
def test_a_cgroups_limit_counts_less_what_the_group_holds(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr("cfnumba.memory._MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("cfnumba.memory._CGROUPS", tmp_path)
    assert available_bytes() == 8000
    (tmp_path / "membership").unlink()
    assert available_bytes() > 8000
