"""The list of models. A class that is named here shows up in every command and shared test."""

from cfnumba.errors import ParameterError
from cfnumba.models.asymmetric_svd import AsymmetricSVD
from cfnumba.models.base import Model
from cfnumba.models.baseline import Baseline
from cfnumba.models.bayesian_svdpp import BayesianSVDpp
from cfnumba.models.blend import Blend
from cfnumba.models.global_neighborhood import GlobalNeighborhood
from cfnumba.models.integrated import Integrated
from cfnumba.models.item_knn import ItemKNN
from cfnumba.models.item_mean import ItemMean
from cfnumba.models.joint_knn import JointKNN
from cfnumba.models.popularity import Popularity
from cfnumba.models.slope_one import SlopeOne
from cfnumba.models.svd import SVD
from cfnumba.models.svdpp import SVDpp
from cfnumba.models.time_svdpp import TimeSVDpp
from cfnumba.models.user_knn import UserKNN

MODELS: dict[str, type[Model]] = {
    "baseline": Baseline,
    "item-mean": ItemMean,
    "popularity": Popularity,
    "user-knn": UserKNN,
    "item-knn": ItemKNN,
    "joint-knn": JointKNN,
    "slope-one": SlopeOne,
    "svd": SVD,
    "asymmetric-svd": AsymmetricSVD,
    "svdpp": SVDpp,
    "global-neighborhood": GlobalNeighborhood,
    "integrated": Integrated,
    "time-svdpp": TimeSVDpp,
    "bayesian-svdpp": BayesianSVDpp,
    "blend": Blend,
}

# Left out of `compare` unless they are asked for.
SLOW_MODELS = frozenset({"user-knn", "joint-knn", "bayesian-svdpp", "blend"})


def model_class(name: str) -> type[Model]:
    if name not in MODELS:
        raise ParameterError(f"There is no model {name!r}. Choose from: {', '.join(MODELS)}.")
    return MODELS[name]
