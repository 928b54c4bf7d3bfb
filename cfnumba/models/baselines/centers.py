"""Centring ratings on the predictions of another model."""

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.data.feedback import Feedback
from cfnumba.errors import ParameterError
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.model import Model
from cfnumba.progress import batches, stage

# Entries at a time, which bounds the float64 temporaries.
_STRETCH = 1 << 22


def fit_center(center: Model, feedback: Feedback, n_jobs: int | None) -> Model:
    """A fitted clone of `center`, which must predict ratings."""
    with stage("Centre"):
        fitted = center._fitted_on(feedback, n_jobs)
    if not fitted.predicts_ratings:
        raise ParameterError(
            f"{type(center).__name__} only ranks, so it can't be a center. "
            "Use a model that predicts ratings, such as Baseline or SVD."
        )
    return fitted


def residuals_of(center: Model) -> Floats:
    """r_uj − c_uj, unclipped, for each entry of the model's feedback; NaN where r is."""
    if isinstance(center, Baseline) and type(center)._score_pairs is Baseline._score_pairs:
        return center.residuals()
    feedback = center.feedback_
    pairs, residuals = feedback.pairs(), np.empty_like(feedback.values)
    for part in batches("Residuals", len(feedback), _STRETCH):
        residuals[part] = feedback.values[part] - center._score_pairs(pairs.select(part))
    return residuals
