import numpy as np
import pytest

from cfnumba.data.feedback import Pairs
from cfnumba.models.core import vectors
from cfnumba.models.core.vectors import Cosines, VectorTable, paired_dots


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("size", [1, 31, 64, 203])
@pytest.mark.parametrize("n_factors", [0, 1, 50])
def test_a_row_has_the_same_bits_alone_in_a_batch_and_on_threads(size, n_factors, monkeypatch):
    P, Q, a, b = normal(8, n_factors), normal(size, n_factors), normal(8), normal(size)
    table, pairs = VectorTable(Q, b), Pairs(np.int32([3, -1, 7]), np.int32([0, 0, size - 1]))
    batch, paired = table.dots(P, a), paired_dots(P, Q, pairs)
    np.testing.assert_allclose(batch, P @ Q.T + a[:, None] + b, atol=1e-4)
    np.testing.assert_allclose(paired, [P[3] @ Q[0], 0, P[7] @ Q[-1]], atol=1e-4)
    alone = [table.dots(P[[row]], a[[row]]) for row in range(8)]
    np.testing.assert_array_equal(np.vstack(alone), batch)
    monkeypatch.setattr(vectors, "WORTH_THREADS", 0)
    np.testing.assert_array_equal(table.dots(P, a), batch)
    np.testing.assert_array_equal(paired_dots(P, Q, pairs), paired)


def test_a_vector_of_zeros_is_no_neighbor():
    cosines = Cosines(np.float32([[3, 4], [0, 0], [0, 2]])).of(np.int32([0, 1]))
    np.testing.assert_allclose(cosines, [[1, -np.inf, 0.8], [-np.inf] * 3])
