import errno
import os
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import cfnumba as cf
from cfnumba.files.writing import ModelTarget, write_atomically, write_text
from tests.samples import stars

resource = pytest.importorskip("resource", reason="these tests use POSIX limits, modes and pipes")

KILLED_WHILE_WRITING = """
import os, signal, sys
from pathlib import Path
from cfnumba.files.folders import fill_atomically
from cfnumba.files.writing import write_atomically
path = Path(sys.argv[1])
with fill_atomically(path.with_name("folder")), write_atomically(path) as file:
    file.write(b"half")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def earlier(tmp_path):
    write_text(path := tmp_path / "new folder" / "file", "earlier")
    return path


def test_a_kill_leaves_the_earlier_file_and_the_next_save_clears_its_drafts(earlier):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, earlier])
    assert killed.returncode == -signal.SIGKILL
    assert earlier.read_text() == "earlier" and len(list(earlier.parent.iterdir())) == 3
    (own := earlier.with_name(".mine.partial")).touch()
    write_text(other := earlier.with_name("other"), "later")
    assert set(earlier.parent.iterdir()) == {earlier, other, own}


def test_a_draft_that_is_still_being_written_is_not_cleared(earlier):
    with write_atomically(earlier) as file:
        write_text(earlier.with_name("other"), "meanwhile")
        file.write(b"later")
    assert earlier.read_text() == "later"


def test_a_disk_with_no_locks_is_written_to_and_keeps_its_drafts(earlier, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("filelock.FileLock", refuse)
    test_a_draft_that_is_still_being_written_is_not_cleared(earlier)


def test_many_writers_in_one_folder_all_succeed(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write_text(tmp_path / str(n), "text"), range(200)))
    assert {path.name for path in tmp_path.iterdir()} == set(map(str, range(200)))


def test_drafts_that_two_clear_at_once_leave_nothing(earlier, monkeypatch):
    (earlier.parent / ".cfnumba-0.partial" / "drafts").mkdir(parents=True)
    rmdir = os.rmdir

    def just_after_the_other(*args, **options):
        rmdir(*args, **options)
        rmdir(*args, **options)

    with monkeypatch.context() as patched:
        patched.setattr(os, "rmdir", just_after_the_other)
        write_text(earlier, "later")
    assert list(earlier.parent.iterdir()) == [earlier]


def test_of_two_commands_that_save_one_model_at_once_only_one_does(tmp_path):
    first, second = ModelTarget(path := tmp_path / "m.cfm"), ModelTarget(path)

    def save_while_the_other_tries(draft):
        assert not second.replace(lambda other: other.write_text("second"))
        draft.write_text("first")

    assert first.replace(save_while_the_other_tries)
    assert not second.replace(lambda other: other.write_text("second"))
    assert path.read_text() == "first" and list(tmp_path.iterdir()) == [path]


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
        ModelTarget(path)
    for path in earlier, damaged, annotated, tmp_path:
        with pytest.raises(cf.ParameterError, match="won't be replaced"):
            ModelTarget(path)
    with pytest.raises(cf.ParameterError, match="is a file, where a folder is needed"):
        ModelTarget(earlier / "model.cfm")
