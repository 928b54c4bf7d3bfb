"""The list of models. A class that is named here shows up in every command and shared test."""

from cfnumba.errors import ParameterError
from cfnumba.models.alternating.co_clustering import CoClustering
from cfnumba.models.alternating.nmf import NMF
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.baselines.popularity import Popularity
from cfnumba.models.baselines.random_rating import RandomRating
from cfnumba.models.bayesian.bayesian_svdpp import BayesianSVDpp
from cfnumba.models.blend import Blend
from cfnumba.models.core.model import Model
from cfnumba.models.koren.asymmetric_svd import AsymmetricSVD
from cfnumba.models.koren.global_neighborhood import GlobalNeighborhood
from cfnumba.models.koren.integrated import Integrated
from cfnumba.models.koren.svd import SVD
from cfnumba.models.koren.svdpp import SVDpp
from cfnumba.models.koren.time_svdpp import TimeSVDpp
from cfnumba.models.lists.bpr import BPR
from cfnumba.models.lists.ease import EASE
from cfnumba.models.lists.graph_filter import GraphFilter
from cfnumba.models.lists.implicit_als import ImplicitALS
from cfnumba.models.lists.recommender import Recommender
from cfnumba.models.lists.rp3beta import RP3beta
from cfnumba.models.lists.slim import SLIM
from cfnumba.models.lists.transitions import Transitions
from cfnumba.models.neighbors.item_knn import ItemKNN
from cfnumba.models.neighbors.joint_knn import JointKNN
from cfnumba.models.neighbors.slope_one import SlopeOne
from cfnumba.models.neighbors.user_knn import UserKNN

MODELS: dict[str, type[Model]] = {
    "baseline": Baseline,
    "item-mean": ItemMean,
    "popularity": Popularity,
    "random-rating": RandomRating,
    "user-knn": UserKNN,
    "item-knn": ItemKNN,
    "joint-knn": JointKNN,
    "slope-one": SlopeOne,
    "nmf": NMF,
    "co-clustering": CoClustering,
    "svd": SVD,
    "asymmetric-svd": AsymmetricSVD,
    "svdpp": SVDpp,
    "global-neighborhood": GlobalNeighborhood,
    "integrated": Integrated,
    "time-svdpp": TimeSVDpp,
    "bayesian-svdpp": BayesianSVDpp,
    "blend": Blend,
    "ease": EASE,
    "slim": SLIM,
    "rp3beta": RP3beta,
    "implicit-als": ImplicitALS,
    "bpr": BPR,
    "graph-filter": GraphFilter,
    "transitions": Transitions,
    "recommender": Recommender,
}

# Left out of `compare` unless they are asked for.
SLOW_MODELS = frozenset({"user-knn", "joint-knn", "bayesian-svdpp", "blend", "random-rating"})


def model_class(name: str) -> type[Model]:
    if name not in MODELS:
        raise ParameterError(f"There is no model {name!r}. Choose from: {', '.join(MODELS)}.")
    return MODELS[name]
