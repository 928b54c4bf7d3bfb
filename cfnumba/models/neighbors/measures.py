"""`Similarity`, and the eight that have names. Each is a formula over a pair's `Sums`."""

from typing import ClassVar, Literal, NamedTuple, dataclass_transform

import numpy as np

from cfnumba.checks import check_value
from cfnumba.errors import ParameterError
from cfnumba.models.core.parameters import Part

ValueKind = Literal["ratings", "centered", "adjusted", "residuals", "ones"]

# A few units in float32's last place. A cosine this near to 0 or ±1 is that but for rounding.
_ROUNDING = 5e-7


class Sums(NamedTuple):
    """What is known of two vectors: a, whose neighbours are sought, and a candidate b.

    The first seven run over the columns in which both have a value. For items, a column is a user.
    """

    n: float
    ab: float
    aa: float
    bb: float
    sum_a: float
    sum_b: float
    squared_distance: float
    """Σ(a − b)²"""
    count_a: float
    """This and the next five cover all of a vector's values."""
    count_b: float
    norm_a: float
    norm_b: float
    mean_a: float
    mean_b: float
    n_columns: float


@dataclass_transform(kw_only_default=True)
class Similarity(Part):
    """A measure of your own, for wherever `similarity=` takes a name. Define `weight`.

    It is compiled with Numba, and only the sums that it reads are computed. Annotated attributes
    are its settings. docs/neighbors.md lists the sums.

    Attributes
    ----------
    values
        What a and b hold: "ratings"; "centered", less the vector's own mean; "adjusted", less the
        column's mean; "residuals", less the baseline; or "ones", which also counts unrated rows.

    Examples
    --------
    >>> class Dice(cf.Similarity):
    ...     def weight(self, s):
    ...         return 2 * s.n / (s.count_a + s.count_b)
    >>> clicks = [("ann", "x"), ("ann", "y"), ("bo", "y"), ("cy", "y")]
    >>> float(cf.similarity_matrix(clicks, similarity=Dice())[0, 1])
    0.5
    """

    values: ClassVar[ValueKind] = "ratings"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        check_value(cls.__name__, "values", cls.values, ValueKind)

    @property
    def needs_ratings(self) -> bool:
        """Whether data with no rating values is refused."""
        return self.values not in ("ratings", "ones")

    def weight(self, s: Sums) -> float:
        """How like a the candidate b is. It need not be symmetric. 0 or NaN is no neighbour."""
        raise ParameterError(f"{type(self).__name__} must define weight(self, s).")


class _Cosine(Similarity):
    def weight(self, s: Sums) -> float:
        cosine = s.ab / (s.norm_a * s.norm_b)
        return cosine if abs(cosine) > _ROUNDING else 0.0


class _CenteredCosine(_Cosine):
    values = "centered"


class _Pearson(Similarity):
    values: ClassVar[ValueKind] = "centered"

    def weight(self, s: Sums) -> float:
        r = s.ab / np.sqrt(s.aa * s.bb)
        r = np.copysign(1.0, r) if abs(r) > 1 - _ROUNDING else r
        return r if abs(r) > _ROUNDING else 0.0


class _AdjustedCosine(_Pearson):
    values = "adjusted"


class _PearsonBaseline(_Pearson):
    values = "residuals"


class _Euclidean(Similarity):
    needs_ratings = True

    def weight(self, s: Sums) -> float:
        return 1 / (1 + np.sqrt(s.squared_distance))


class _MeanSquaredDifference(Similarity):
    needs_ratings = True

    def weight(self, s: Sums) -> float:
        return s.n / (s.n + s.squared_distance)


class _Jaccard(Similarity):
    values = "ones"

    def weight(self, s: Sums) -> float:
        return s.n / (s.count_a + s.count_b - s.n)


SimilarityName = Literal[
    "cosine",
    "centered_cosine",
    "adjusted_cosine",
    "pearson",
    "pearson_baseline",
    "euclidean",
    "msd",
    "jaccard",
]
SimilarityChoice = SimilarityName | Similarity

_NAMED: dict[SimilarityName, Similarity] = {
    "cosine": _Cosine(),
    "centered_cosine": _CenteredCosine(),
    "adjusted_cosine": _AdjustedCosine(),
    "pearson": _Pearson(),
    "pearson_baseline": _PearsonBaseline(),
    "euclidean": _Euclidean(),
    "msd": _MeanSquaredDifference(),
    "jaccard": _Jaccard(),
}


def as_similarity(choice: SimilarityChoice) -> Similarity:
    return choice if isinstance(choice, Similarity) else _NAMED[choice]
