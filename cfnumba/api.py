"""Every public name. `cfnumba` offers them all, and imports each one's module on its first use."""

from cfnumba.arrays import UNKNOWN
from cfnumba.data.features import Features
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.filters import filter_ratings
from cfnumba.data.ratings import Ratings
from cfnumba.data.splits import (
    item_split,
    k_fold_split,
    last_n_split,
    new_user_split,
    probe_split,
    random_split,
    time_split,
    user_split,
)
from cfnumba.data.synthetic import make_ratings
from cfnumba.errors import (
    CfnumbaError,
    DataError,
    DivergenceError,
    LimitError,
    ModelFileError,
    Notice,
    ParameterError,
)
from cfnumba.evaluation.contract import check_model
from cfnumba.evaluation.cross_validation import cross_validate
from cfnumba.evaluation.errors import evaluate
from cfnumba.evaluation.ranking import evaluate_ranking
from cfnumba.evaluation.top_k import top_k_ranks
from cfnumba.files.datasets import load_dataset, load_folds
from cfnumba.files.netflix.assembly import NetflixData
from cfnumba.files.netflix.loading import load_netflix
from cfnumba.files.netflix.writing import write_netflix, write_qualifying
from cfnumba.files.tables.features import read_features
from cfnumba.files.tables.ratings import inspect_ratings, read_ratings
from cfnumba.files.tables.titles import read_titles
from cfnumba.jit.compiling import kernel
from cfnumba.models.alternating.co_clustering import CoClustering
from cfnumba.models.alternating.nmf import NMF
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.baselines.popularity import Popularity
from cfnumba.models.baselines.random_rating import RandomRating
from cfnumba.models.bayesian.bayesian_svdpp import BayesianSVDpp
from cfnumba.models.blend import Blend
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.parameters import Range
from cfnumba.models.core.state import learned
from cfnumba.models.core.storage import load_model, save_model
from cfnumba.models.koren import terms
from cfnumba.models.koren.asymmetric_svd import AsymmetricSVD
from cfnumba.models.koren.driver.batch import Batch
from cfnumba.models.koren.driver.interface import (
    ItemSum,
    ItemVector,
    Loss,
    Term,
    UserVector,
    prepared,
    weights,
)
from cfnumba.models.koren.factor_model import FactorModel
from cfnumba.models.koren.global_neighborhood import GlobalNeighborhood
from cfnumba.models.koren.integrated import Integrated
from cfnumba.models.koren.sgd_model import SGDModel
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
from cfnumba.models.neighbors.measures import Similarity
from cfnumba.models.neighbors.similarities import similarity_matrix
from cfnumba.models.neighbors.slope_one import SlopeOne
from cfnumba.models.neighbors.user_knn import UserKNN
from cfnumba.models.sklearn_adapter import SklearnAdapter
from cfnumba.progress import show_progress
from cfnumba.runner.profiling import profile
from cfnumba.runner.studies import compare, run_experiment
from cfnumba.runner.tuning import tune

__all__ = [
    "BPR",
    "EASE",
    "NMF",
    "SLIM",
    "SVD",
    "UNKNOWN",
    "AsymmetricSVD",
    "Baseline",
    "Batch",
    "BayesianSVDpp",
    "Blend",
    "CfnumbaError",
    "CoClustering",
    "Contribution",
    "DataError",
    "DivergenceError",
    "FactorModel",
    "Features",
    "Feedback",
    "GlobalNeighborhood",
    "GraphFilter",
    "ImplicitALS",
    "Integrated",
    "ItemKNN",
    "ItemMean",
    "ItemSum",
    "ItemVector",
    "JointKNN",
    "LimitError",
    "Loss",
    "Model",
    "ModelFileError",
    "NetflixData",
    "Notice",
    "Pairs",
    "ParameterError",
    "Popularity",
    "RP3beta",
    "RandomRating",
    "Range",
    "Ratings",
    "Recommender",
    "SGDModel",
    "SVDpp",
    "Similarity",
    "SklearnAdapter",
    "SlopeOne",
    "Term",
    "TimeSVDpp",
    "Transitions",
    "UserKNN",
    "UserVector",
    "check_model",
    "compare",
    "cross_validate",
    "evaluate",
    "evaluate_ranking",
    "filter_ratings",
    "inspect_ratings",
    "item_split",
    "k_fold_split",
    "kernel",
    "last_n_split",
    "learned",
    "load_dataset",
    "load_folds",
    "load_model",
    "load_netflix",
    "make_ratings",
    "new_user_split",
    "prepared",
    "probe_split",
    "profile",
    "random_split",
    "read_features",
    "read_ratings",
    "read_titles",
    "run_experiment",
    "save_model",
    "show_progress",
    "similarity_matrix",
    "terms",
    "time_split",
    "top_k_ranks",
    "tune",
    "user_split",
    "weights",
    "write_netflix",
    "write_qualifying",
]
