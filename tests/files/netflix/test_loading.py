import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import cfnumba as cf
from cfnumba import memory
from cfnumba.files.netflix import assembly, is_netflix, parsing
from tests.files.netflix.rows import contents


def test_probe_is_taken_out_and_qualifying_keeps_its_order(tiny):
    data = cf.load_netflix(tiny)
    assert contents(data) == [
        [(7, 2, 3, "2004-02-29"), (7, 3, 2, "2005-06-01"), (2649429, 10, 1, "1999-11-11")],
        [(8, 3, 4, "2005-12-31"), (7, 10, 5, "2005-01-02")],
        [
            (2649429, 3, None, "2005-03-04"),
            (2649429, 2, None, "2005-03-05"),
            (8, 2, None, "2005-03-06"),
        ],
    ]
    assert data.train.user_ids.tolist() == [7, 2649429]
    assert [ratings.scale for ratings in data] == [(1, 5), (1, 5), None]
    assert not data.train.synthetic


def test_a_row_takes_sixteen_bytes(tiny):
    for _ in "parsed", "cached":
        train = cf.load_netflix(tiny).train
        columns = train.user_codes, train.item_codes, train.values, train.times
        assert [column.dtype for column in columns] == [np.int32, np.int32, np.float32, np.int32]


def test_the_real_sample_matches_a_literal_reading(real_data):
    expected = []
    for file in sorted((real_data / "netflix-sample/training_set").iterdir()):
        heading, *lines = file.read_text().split()
        fields = (line.split(",") for line in lines)
        expected += [(int(user), int(heading[:-1]), int(stars), day) for user, stars, day in fields]
    assert len(expected) == 20_352
    assert contents(cf.load_netflix(real_data / "netflix-sample")) == [expected, None, None]


def pack_original(ratings, home):
    cf.write_netflix(ratings, home / "staging")
    with tarfile.open(home / "nf_prize_dataset.tar.gz", "w:gz") as archive:
        archive.add(home / "staging", "download")
    shutil.rmtree(home / "staging")
    return home / "nf_prize_dataset.tar.gz"


def pack_kaggle(ratings, home):
    cf.write_netflix(ratings, home / "staging", "kaggle")
    with zipfile.ZipFile(home / "archive.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted((home / "staging").iterdir(), reverse=True):
            archive.write(file, file.name)
        archive.writestr("__MACOSX/._probe.txt", b"\0\5")
    shutil.rmtree(home / "staging")
    return home / "archive.zip"


def beside(pack):
    return lambda ratings, home: pack(ratings, home).parent


def unpack_original(ratings, home):
    cf.write_netflix(ratings, home / "download")
    return home


def unpack_inner_archive(ratings, home):
    folder = unpack_original(ratings, home) / "download"
    (folder / "training_set").mkdir()
    with tarfile.open(folder / "training_set.tar") as archive:
        for entry in archive:
            (folder / entry.name).write_bytes(archive.extractfile(entry).read())
    return folder


@pytest.mark.parametrize(
    "arrange",
    [
        pack_original,
        pack_kaggle,
        beside(pack_original),
        beside(pack_kaggle),
        unpack_original,
        unpack_inner_archive,
    ],
)
def test_every_form_of_the_download_gives_the_same_data(arrange, generated, tmp_path, monkeypatch):
    cf.write_netflix(generated, tmp_path / "plain", "kaggle")
    expected = contents(cf.load_netflix(tmp_path / "plain"))
    monkeypatch.setattr(parsing, "_CHUNK", 200)
    monkeypatch.setattr(assembly, "_STRETCH", 50)
    path = arrange(generated, tmp_path / "home")
    assert is_netflix(path)
    data = cf.load_netflix(path)
    assert contents(data) == expected
    assert all(ratings.synthetic for ratings in data)


def test_one_training_file_loads_alone(tiny):
    assert is_netflix(tiny / "combined_data_2.txt")
    data = cf.load_netflix(tiny / "combined_data_2.txt")
    assert contents(data) == [[(8, 3, 4, "2005-12-31"), (7, 3, 2, "2005-06-01")], None, None]


def test_other_things_are_not_netflix(tmp_path):
    (tmp_path / "ratings.csv").write_text("a,x,4\n")
    (tmp_path / "broken.zip").write_text("a,x,4\n")
    shutil.make_archive(tmp_path / "archive", "zip", tmp_path, "ratings.csv")
    for path in tmp_path, tmp_path / "absent", *tmp_path.iterdir():
        assert not is_netflix(path)
        with pytest.raises(cf.DataError, match=path.name):
            cf.load_netflix(path)


def test_a_missing_training_file_is_found_out_by_probe(tiny):
    (tiny / "combined_data_2.txt").unlink()
    with pytest.raises(cf.DataError, match=r"probe.txt, line 4: customer 8 .* movie 3"):
        cf.load_netflix(tiny)


def test_a_repeated_pair_is_named_in_both_places(tiny):
    (tiny / "combined_data_3.txt").write_text("2:\n\n9,1,2005-01-01\n7,1,2005-01-01\n")
    with pytest.raises(
        cf.DataError, match=r"_3.txt, line 4: customer 7 and movie 2 .*_1.txt, line 5"
    ):
        cf.load_netflix(tiny)


def test_an_error_inside_an_archive_names_the_member(tiny, tmp_path):
    (tiny / "probe.txt").write_text("10:\nseven\n")
    archive = shutil.make_archive(tmp_path / "prize", "gztar", tmp_path, "tiny")
    with pytest.raises(cf.DataError, match=r"prize.tar.gz/tiny/probe.txt, line 2: found 'seven'"):
        cf.load_netflix(archive)


@pytest.mark.parametrize("pack", [pack_original, pack_kaggle])
def test_a_damaged_download_is_an_error(pack, generated, tmp_path):
    path = pack(generated, tmp_path)
    whole = path.read_bytes()
    flipped = [whole[:k] + bytes([whole[k] ^ 16]) + whole[k + 1 :] for k in (200, 1500)]
    for damaged in whole[:1000], whole[:-5], *flipped:
        path.write_bytes(damaged)
        with pytest.raises(cf.DataError, match=path.name):
            cf.load_netflix(path)


def test_a_tar_cut_between_two_movies_is_an_error(generated, tmp_path):
    path = unpack_original(generated, tmp_path) / "download/training_set.tar"
    with tarfile.open(path) as archive:
        cut = archive.getmembers()[5].offset
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(cf.DataError, match="cut short"):
        cf.load_netflix(path)


def test_data_beyond_the_memory_is_refused_as_it_is_read(tiny, monkeypatch):
    monkeypatch.setattr(memory, "_TOO_SMALL_TO_CHECK", 0)
    monkeypatch.setattr(memory, "available_bytes", lambda: 50)
    with pytest.raises(cf.LimitError, match=r"as far as .*combined_data"):
        cf.load_netflix(tiny)


def test_a_training_file_may_be_named_in_capitals(tmp_path):
    path = tmp_path / "MV_0000001.TXT"
    path.write_text("1:\n6,3,2005-09-06\n")
    assert is_netflix(path)
    assert len(cf.load_netflix(path).train) == 1
