import errno
import os
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import cfnumba as cf
from cfnumba.files.writing import check_model_target, write_text
from tests.samples import stars

resource = pytest.importorskip("resource", reason="these tests use POSIX limits, modes and pipes")

KILLED_WHILE_WRITING = """
import os, signal, sys
from cfnumba.files.writing import write_atomically
with write_atomically(sys.argv[1]) as file:
    file.write(b"half")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def earlier(tmp_path):
    write_text(path := tmp_path / "new folder" / "file", "earlier")
    return path


def test_a_kill_leaves_the_earlier_file(earlier):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, earlier])
    assert killed.returncode == -signal.SIGKILL
    assert earlier.read_text() == "earlier"


def test_a_full_disk_leaves_the_earlier_file_and_names_it(earlier):
    model, limits = cf.Baseline().fit(stars()), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        try:
            model.save(earlier)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (error.value.errno, error.value.filename) == (errno.EFBIG, str(earlier))
    assert earlier.read_text() == "earlier"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_private_file_stays_private_and_a_link_stays_a_link(earlier, tmp_path):
    earlier.chmod(0o600)
    (link := tmp_path / "link").symlink_to(earlier)
    write_text(link, "later")
    assert link.is_symlink() and earlier.read_text() == "later"
    assert earlier.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_text, pipe, "through")
        assert pipe.read_text() == "through"
        writing.result()
    assert pipe.is_fifo()


def test_only_a_model_file_as_it_was_saved_may_be_replaced_by_a_model(earlier, tmp_path):
    cf.Baseline().fit(stars()).save(saved := tmp_path / "saved")
    content = saved.read_bytes()
    (damaged := tmp_path / "damaged").write_bytes(content[:-2000] + bytes(500) + content[-1500:])
    (annotated := tmp_path / "annotated").write_bytes(content)
    with zipfile.ZipFile(annotated, "a") as archive:
        archive.writestr("notes.txt", "The model that we shipped.")
    (empty := tmp_path / "empty").touch()
    for path in saved, empty, tmp_path / "new" / "name":
        check_model_target(path)
    for path in earlier, damaged, annotated, tmp_path:
        with pytest.raises(cf.ParameterError, match="won't be replaced"):
            check_model_target(path)
    with pytest.raises(cf.ParameterError, match="is a file, where a folder is needed"):
        check_model_target(earlier / "model.cfm")
