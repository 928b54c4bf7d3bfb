"""Fitting a model against the clock: where the time went, and what the test split made of it."""

from statistics import median
from typing import Any

from cfnumba.data.ratings import Ratings
from cfnumba.models.core.epochs import TRAINING_STAGE
from cfnumba.models.core.model import Model
from cfnumba.models.core.scoring import Unchecked
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.progress import clock, record_stages
from cfnumba.runner.store.records import Curve, Step


def timed_fit(
    model: Model,
    train: Ratings,
    work: SharedWork,
    *,
    implicit: Ratings | None = None,
    watched: Ratings | None = None,
    validation: Ratings | None = None,
) -> dict[str, Any]:
    """Fit `model`, and return the fields of its `Run` that tell of the fit.

    `watched` is scored after each epoch, off the clock. A model that `stops_early` must be given
    `validation` in its place.
    """
    earlier = {seconds for _, seconds in work.results.values()}
    work.reused.clear()
    held_out = validation or watched  # The study has checked it.
    with sharing(work), record_stages() as recorded:
        started = clock()
        model.fit(train, implicit=implicit, validation=Unchecked(held_out) if held_out else None)
        seconds = clock() - started

    stages = [each for each in recorded if each.depth == 0]
    epochs = model.history_["seconds"].tolist()
    # Models inside this one may have trained too, but before it.
    own_training = [each for each in stages if each.name == TRAINING_STAGE and epochs][-1:]
    watching = watched is not None and "validation_rmse" in model.history_
    if watching and own_training:
        seconds -= own_training[0].seconds - sum(epochs)
    totals = dict.fromkeys((each.name for each in stages if each not in own_training), 0.0)
    for each in stages:
        if each not in own_training:
            totals[each.name] += each.seconds
    steps = [Step(name=name, seconds=took) for name, took in totals.items()]
    # What a fit asks for twice, it would have computed once even if it had run alone.
    reused = [(name, took) for name, took in dict.fromkeys(work.reused) if took in earlier]
    steps += [Step(name=name, seconds=took, reused=True) for name, took in reused]
    errors = model.history_.get("train_rmse", []) if model.predicts_ratings else []
    curve = Curve(
        seconds=epochs,
        train_rmse=list(errors),
        test_rmse=model.history_["validation_rmse"].tolist() if watching else [],
    )
    return {
        "fit_seconds": seconds + sum(took for _, took in reused),
        "epoch_seconds": median(epochs) if epochs else None,
        "preparation": steps,
        "curve": curve if epochs else None,
    }
