import pytest

from cfnumba import DataError
from cfnumba.files.tables.ratings import read_ratings
from cfnumba.files.tables.titles import read_titles


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
@pytest.mark.parametrize(
    ("name", "counts", "scale", "timed"),
    [
        ("ml-100k/u.data", (100_000, 943, 1_682), (1, 5), True),
        ("ml-1m/ratings.dat", (1_000_209, 6_040, 3_706), (1, 5), True),
        ("ml-latest-small/ratings.csv", (100_836, 610, 9_724), (0.5, 5), True),
        ("movietweetings/ratings.dat", (100_000, 16_554, 10_506), (0, 10), True),
        ("filmtrust/ratings.txt", (35_497 - 3, 1_508, 2_071), (0.5, 4), False),
        ("epinions/ratings.csv.gz", (922_267 - 9_826, 22_164, 296_277), (1, 5), False),
    ],
)
def test_ratings(real_data, name, counts, scale, timed):
    ratings = read_ratings(real_data / name)
    assert (ratings.n_ratings, ratings.n_users, ratings.n_items) == counts
    assert ratings.scale == scale
    assert (ratings.times is not None) == timed


@pytest.mark.parametrize(
    ("name", "n_rows"),
    [
        ("gowalla/train.txt", 810_128),
        ("yelp2018/test.txt", 324_147),
        ("ml-1m-clicks/test.txt", 99_455),
    ],
)
def test_lists_of_items(real_data, name, n_rows):
    log = read_ratings(real_data / name)
    assert (log.n_implicit, log.n_ratings, log.weights) == (n_rows, 0, None)


@pytest.mark.parametrize("fold", range(1, 6))
def test_folds(real_data, fold):
    parts = [read_ratings(real_data / f"ml-100k/u{fold}.{part}") for part in ("base", "test")]
    assert list(map(len, parts)) == [80_000, 20_000]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("ml-100k/u.item", 1_682),
        ("ml-1m/movies.dat", 3_883),
        ("ml-latest-small/movies.csv", 9_742),
        ("movietweetings/movies.dat", 10_506),
        ("netflix-sample/movie_titles.txt", 17_770),
    ],
)
def test_titles(real_data, name, count):
    titles = read_titles(real_data / name)
    assert len(titles) == count
    assert any("é" in title for title in titles.values())
    assert not any("Ã©" in title for title in titles.values())


def test_netflix_titles_keep_their_commas_and_quotes(real_data):
    titles = read_titles(real_data / "netflix-sample/movie_titles.txt").values()
    assert [sum(mark in title for title in titles) for mark in ',"'] == [336, 7]


def test_netflix_blocks_are_pointed_to_their_loader(real_data):
    with pytest.raises(DataError, match="load_netflix"):
        read_ratings(real_data / "netflix-sample/training_set/mv_0000001.txt")
