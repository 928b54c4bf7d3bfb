import hashlib
import io
import os
import signal
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import cfnumba as cf
from cfnumba.files import datasets

RATINGS = "1\t10\t4\t880000000\n2\t10\t3\t880000001\n2\t11\t5\t880000002\n"
FOLDS = {f"ml-100k/u{k}.base": RATINGS for k in range(1, 6)} | {
    f"ml-100k/u{k}.test": f"1\t11\t{k}\t880000003\n" for k in range(1, 6)
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.on_request()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body[: self.server.n_sent])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """A local stand-in for the download site, and empty folders for data and for the cache."""
    with HTTPServer(("127.0.0.1", 0), Handler) as site:
        site.requests, site.status, site.n_sent, site.on_request = [], 200, None, lambda: None
        monkeypatch.setattr(datasets, "MOVIELENS_URL", f"http://127.0.0.1:{site.server_port}/")
        monkeypatch.setattr(datasets, "user_cache", lambda: tmp_path / "cache")
        monkeypatch.setenv("CFNUMBA_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        publish(site, monkeypatch, {"ml-100k/u.data": RATINGS, **FOLDS})
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield site
        site.shutdown()


def publish(site, monkeypatch, files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    site.body = packed.getvalue()
    known = datasets.MOVIELENS["ml-100k"]._replace(checksum=hashlib.sha256(site.body).hexdigest())
    monkeypatch.setitem(datasets.MOVIELENS, "ml-100k", known)


def put_copy(home):
    (home / "ml-100k").mkdir(parents=True)
    (home / "ml-100k" / "u.data").write_text("7\t8\t1\t880000000\n")


def test_downloads_once_into_the_data_folder(server, tmp_path):
    for _ in range(2):
        assert cf.load_dataset("ml-100k").values.tolist() == [4, 3, 5]
    assert server.requests == ["/ml-100k.zip"]
    assert list((tmp_path / "data").iterdir()) == [tmp_path / "data/ml-100k"]


def test_downloads_into_the_cache_by_default(monkeypatch, tmp_path):
    monkeypatch.delenv("CFNUMBA_DATA")
    cf.load_dataset("ml-100k")
    assert (tmp_path / "cache/ml-100k/u.data").read_text() == RATINGS


def test_a_read_only_data_folder_sends_the_download_to_the_cache(monkeypatch, tmp_path):
    (tmp_path / "data").mkdir()
    access = os.access  # Permissions would not stop root.
    monkeypatch.setattr(
        os,
        "access",
        lambda path, mode: (path, mode) != (tmp_path / "data", os.W_OK) and access(path, mode),
    )
    assert len(cf.load_dataset("ml-100k")) == 3
    assert not any((tmp_path / "data").iterdir())


@pytest.mark.parametrize("home", ["data", "cache"])
def test_an_unpacked_copy_needs_no_download(server, tmp_path, home):
    put_copy(tmp_path / home)
    assert cf.load_dataset("ml-100k").user_ids.tolist() == [7]
    assert server.requests == []


def test_folds_are_fetched_without_touching_a_copy_that_lacks_them(tmp_path):
    put_copy(tmp_path / "data")
    folds = cf.load_folds("ml-100k")
    assert [(len(train), *test.values) for train, test in folds] == [(3, k) for k in range(1, 6)]
    assert cf.load_dataset("ml-100k").user_ids.tolist() == [7]


def test_a_folder_without_the_folds_is_an_error(tmp_path):
    with pytest.raises(cf.DataError, match=r"has no u1\.base"):
        datasets.read_folds(tmp_path)


def test_another_process_may_finish_the_download_first(server, tmp_path):
    server.on_request = lambda: put_copy(tmp_path / "data")
    assert cf.load_dataset("ml-100k").user_ids.tolist() == [7]


@pytest.mark.parametrize("fault", [{"status": 404}, {"body": b"other bytes"}, {"n_sent": 100}])
def test_a_failed_download_leaves_nothing_and_says_where_to_put_a_copy(server, tmp_path, fault):
    vars(server).update(fault)
    with pytest.raises(cf.DataError, match="by hand") as error:
        cf.load_dataset("ml-100k")
    assert str(tmp_path / "data/ml-100k/u.data") in str(error.value)
    assert not any((tmp_path / "data").iterdir())


def test_an_archive_cannot_write_outside_its_folder(server, monkeypatch, tmp_path):
    strays = ["../stray", "ml-100k/../../../stray", str(tmp_path / "stray"), "other/stray"]
    publish(server, monkeypatch, dict.fromkeys(["ml-100k/u.data", *strays], RATINGS))
    cf.load_dataset("ml-100k")
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert all(path.is_relative_to(tmp_path / "data/ml-100k") for path in written)


KILLED_WHILE_UNPACKING = """
import os, signal, sys, zipfile
from pathlib import Path
from cfnumba.files.datasets import _download

def unpack_one_file_and_die(archive, folder):
    archive.extract("ml-100k/u.data", folder)
    os.kill(os.getpid(), signal.SIGKILL)

zipfile.ZipFile.extractall = unpack_one_file_and_die
_download(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
"""


def test_a_kill_leaves_nothing_half_unpacked(tmp_path):
    copy, url = tmp_path / "data/ml-100k", f"{datasets.MOVIELENS_URL}ml-100k.zip"
    arguments = [url, datasets.MOVIELENS["ml-100k"].checksum, copy]
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_UNPACKING, *arguments])
    assert killed.returncode == -signal.SIGKILL
    assert not copy.exists()
    assert len(cf.load_folds()) == 5


def test_the_generated_set_is_labelled():
    ratings = cf.load_dataset("synthetic")
    assert ratings.synthetic
    assert len(ratings) == 200_000


def test_unknown_names_are_refused_with_the_valid_ones():
    with pytest.raises(cf.ParameterError, match="synthetic, ml-100k, ml-1m"):
        cf.load_dataset("ml100k")
    with pytest.raises(cf.ParameterError, match="k_fold_split"):
        cf.load_folds("ml-1m")


def test_real_copies_load(real_data, monkeypatch, server):
    monkeypatch.setenv("CFNUMBA_DATA", str(real_data))
    assert len(cf.load_dataset("ml-latest-small")) == 100_836
    assert [(len(train), len(test)) for train, test in cf.load_folds()] == [(80_000, 20_000)] * 5
    assert server.requests == []
