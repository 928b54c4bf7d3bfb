"""Fitting a model against the clock: where the time went, and what the test split made of it."""

from collections import defaultdict
from statistics import median
from typing import Any

from cfnumba.data.ratings import Ratings
from cfnumba.models.core.epochs import TRAINING_STAGE
from cfnumba.models.core.model import Model
from cfnumba.models.core.scoring import Unchecked
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.progress import clock, record_stages
from cfnumba.runner.plan.folds import Fold
from cfnumba.runner.plan.model_spec import stops_early
from cfnumba.runner.store.records import Curve, Step


def timed_fit(
    model: Model, fold: Fold, work: SharedWork, held_out: Ratings | None = None
) -> dict[str, Any]:
    """Fit `model`, and return the fields of its `Run` that tell of the fit.

    `held_out`, which the study has checked, is scored after each epoch. For a model that
    `stops_early` it must be validation data. Any other only has it watched, off the clock.
    """
    earlier = {seconds for _, seconds in work.results.values()}
    work.reused.clear()
    with sharing(work), record_stages() as recorded:
        started = clock()
        fold.fit(model, validation=Unchecked(held_out) if held_out else None)
        seconds = clock() - started

    stages, history = [each for each in recorded if each.depth == 0], model.history_
    epochs = history["seconds"].tolist()
    watched = [] if stops_early(model) else list(history.get("validation_rmse", []))
    if epochs and (trainings := [each for each in stages if each.name == TRAINING_STAGE]):
        stages.remove(own := trainings[-1])  # Models inside this one train before it.
        seconds -= own.seconds - sum(epochs) if watched else 0
    totals: dict[str, float] = defaultdict(float)
    for each in stages:
        totals[each.name] += each.seconds
    steps = [Step(name=name, seconds=took) for name, took in totals.items()]
    # What a fit asks for twice, it would have computed once even if it had run alone.
    reused = [(name, took) for name, took in dict.fromkeys(work.reused) if took in earlier]
    errors = list(history.get("train_rmse", [])) if model.predicts_ratings else []
    return {
        "fit_seconds": seconds + sum(took for _, took in reused),
        "epoch_seconds": median(epochs) if epochs else None,
        "preparation": steps + [Step(name=n, seconds=took, reused=True) for n, took in reused],
        "curve": Curve(seconds=epochs, train_rmse=errors, test_rmse=watched) if epochs else None,
    }
