"""The features that are given to `fit` and `add_items`, and the checks that they belong there."""

from typing import Any

from cfnumba.data.features import Features
from cfnumba.data.feedback import Feedback
from cfnumba.errors import DataError, ParameterError
from cfnumba.files.tables.features import read_features
from cfnumba.models.core.coded import CodedModel


def refuse_unused(model: CodedModel, *features: Any) -> None:
    if not model.uses_features and any(each is not None for each in features):
        raise ParameterError(
            f"{type(model).__name__} can't use features. Leave them out, or use a model that "
            "can, such as BayesianSVDpp, Blend or Recommender."
        )


def add_features(feedback: Feedback, **sides: Any) -> Feedback:
    """With the features of each side, "item" or "user", that has any."""
    for side, given in sides.items():
        if given is not None:
            feedback = feedback.with_features(side, read_features(given))
    return feedback


def later_features(given: Any, feedback: Feedback) -> Features:
    """The features of items to add, in the columns that the model was fitted with."""
    if feedback.item_features is None:
        raise DataError(
            "The model was fitted without item features, so it can't tell what these mean. "
            "Fit it again with item_features= (--item-features), or add the items by ratings alone."
        )
    return read_features(given)
