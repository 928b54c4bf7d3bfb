import numba
import pandas as pd
import pytest
from PIL import Image

import cfnumba as cf

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
def test_a_row_for_each_model_size_and_number_of_threads(small):
    fits = cf.profile(small, "baseline,svd", factors=[4, 8], threads=[1, 2], n_epochs=3, out="out")
    assert list(fits["model"]) == ["baseline"] * 2 + ["svd"] * 4
    svd = fits[2:]
    assert svd[["n_factors", "threads"]].to_numpy().tolist() == [[4, 1], [4, 2], [8, 1], [8, 2]]
    assert list(svd["n_epochs"]) == [3] * 4 and (fits["step: Indexing"] > 0).all()
    assert list(svd["ratings_per_second"] * svd["epoch_seconds"]) == pytest.approx([3600] * 4)
    assert svd["speed_up"][5] == svd["epoch_seconds"][4] / svd["epoch_seconds"][5]
    assert list(pd.read_csv("out/profile.csv").columns) == list(fits.columns)
    with Image.open("out/profile.png") as figure:
        assert len(figure.getcolors()) > 3


def test_more_threads_than_can_run_are_not_claimed(small):
    with pytest.warns(cf.Notice, match="not 9999"):
        fits = cf.profile(small, "baseline", threads=[9999])
    assert list(fits["threads"]) == [numba.config.NUMBA_NUM_THREADS]


def test_counts_are_checked():
    with pytest.raises(cf.ParameterError, match=r"threads=\[0\]"):
        cf.profile(threads=[0])
