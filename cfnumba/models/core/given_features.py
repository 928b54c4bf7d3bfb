"""The features that are given to `fit`."""

from typing import Any

from cfnumba.errors import ParameterError
from cfnumba.files.tables.matching import add_features
from cfnumba.models.core.coded import CodedModel

__all__ = ["add_features", "refuse_unused"]


def refuse_unused(model: CodedModel, *features: Any) -> None:
    if not model.uses_features and any(each is not None for each in features):
        raise ParameterError(
            f"{type(model).__name__} can't use features. Leave them out, or use a model that "
            "can, such as BayesianSVDpp, Blend or Recommender."
        )
