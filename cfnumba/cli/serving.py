"""A saved model, opened for one command: with titles, and with any new ratings as a history."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import UNKNOWN
from cfnumba.cli.catalogue import Catalogue
from cfnumba.cli.options import Reading
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.models.core.growth import with_histories
from cfnumba.models.core.held_out import count_unknown
from cfnumba.models.core.history import read_history
from cfnumba.models.core.model import Model
from cfnumba.models.core.ranking import look_up
from cfnumba.models.core.rows import later_ratings, of_known_items
from cfnumba.models.core.storage import load_model
from cfnumba.runner.own_code import load_class

_HOW_TO_ADD = "To add someone's ratings, pass --ratings FILE."


def run_code(code: str | None) -> None:
    """Run the file or module that --code names, with or without a class, so that it is defined."""
    if code is not None:
        load_class(code if ":" in code else f"{code}:__name__", Path())


def open_model(path: Path, code: str | None, jobs: int) -> Model:
    run_code(code)
    return load_model(path).set_params(n_jobs=jobs)


class OpenModel:
    def __init__(self, path: Path, titles: Path | None, code: str | None, jobs: int) -> None:
        self.model = open_model(path, code, jobs)
        self.catalogue = Catalogue(self.model, titles)

    def take_history(self, path: Path | None, reading: Reading, asked: list[Any]) -> list[Any]:
        """Take in the rows of a file, whose items may be given by name. Returns their users.

        The model then answers only for those users and the `asked` ones.
        """
        if path is None:
            return []
        training = self.model.feedback_
        reading = {**reading, "fitted_event_weights": training.event_weights}
        new = later_ratings(self.catalogue.newcomers(path, reading), training)
        new = of_known_items(new, training)
        _, codes = look_up(training.users, asked, "user")
        users = new.users.extended(Vocabulary(training.users.labels[np.unique(codes[codes >= 0])]))
        known = training.users.find(users)
        labels = users.labels.astype(object)  # Known users keep their ids in the model's own type.
        labels[known != UNKNOWN] = training.users.labels[known[known != UNKNOWN]].tolist()
        with self.model._running():
            ids, codes, rows, _ = read_history(labels, new, training)
            self.model, _ = with_histories(self.model, ids, codes, rows)
        return new.user_ids.tolist()

    def excluded(self, path: Path | None) -> list[Any] | None:
        """The items that a file lists. It may be empty, as when nothing is sold out."""
        if path is None or (path.is_file() and not path.read_bytes().strip()):
            return None
        return self.catalogue.listed_in(path)

    def users(self, typed: list[Any], *, otherwise: str | None = None) -> list[Any]:
        """The users' ids as the model has them. An unknown one is an error, or gets `otherwise`."""
        known = self.model.feedback_.users
        _, codes = look_up(known, typed, "user")
        unknown = [user for user, code in zip(typed, codes, strict=True) if code == UNKNOWN]
        if unknown:
            more = f" and {len(unknown) - 1:,} more" * (len(unknown) > 1)
            problem = f"The model has not seen the user {unknown[0]!r}{more}"
            if otherwise is None:
                raise DataError(f"{problem}. Check the spelling against the ratings file.")
            notify(f"{problem}, so {otherwise}. {_HOW_TO_ADD}")
        found = zip(typed, codes.tolist(), strict=True)
        return [user if code == UNKNOWN else known.labels.item(code) for user, code in found]

    def predictions(self, pairs: Ratings, *, clip: bool, with_std: bool) -> pd.DataFrame:
        """user, item and prediction for each row, and std if it is asked for."""
        if with_std and "return_std" not in inspect.signature(self.model.predict).parameters:
            raise ParameterError(
                f"{type(self.model).__name__} gives no standard deviations. "
                "Leave out --std, or fit with --model bayesian-svdpp."
            )
        located = self.model._locate(pairs)
        if n_unknown := count_unknown(located):
            notify(
                f"{n_unknown:,} of the {len(pairs):,} pairs have a user or an item that the model "
                "has not seen, and are predicted from the part that it knows."
            )
        frame = pairs.to_frame()[["user", "item"]]
        if not with_std:
            return frame.assign(prediction=self.model._predict_codes(located, clip=clip))
        means, deviations = self.model.predict(pairs, clip=clip, return_std=True)  # type: ignore[call-arg]
        return frame.assign(prediction=means, std=deviations)

    def explanation(self, user: Any, item: Any) -> pd.DataFrame:
        """`Model.explain`, with the user's own rating beside each of their items."""
        terms = self.model.explain(user, item)
        ratings = self._ratings_by(user)
        terms.insert(2, "rating", np.array([ratings.get(each, np.nan) for each in terms["item"]]))
        return terms

    def _ratings_by(self, user: Any) -> dict[Any, float]:
        feedback = self.model.feedback_
        _, (code,) = look_up(feedback.users, [user], "user")
        own = feedback.span(code)
        items = feedback.items.labels[feedback.item_codes[own]].tolist()
        # By way of their shortest text, so that a rating of 3.7 is not shown as 3.700000047.
        return dict(zip(items, feedback.values[own].astype(str).astype(float), strict=True))


def shorten(terms: pd.DataFrame, n: int) -> pd.DataFrame:
    """An explanation with only the `n` largest terms that come from items, and the rest as one."""
    rest = terms[terms["item"].notna()].iloc[n:]
    if len(rest) < 2:
        return terms
    return with_sum(terms.drop(rest.index), f"{len(rest):,} smaller terms", rest)


def with_sum(terms: pd.DataFrame, name: str, summed: pd.DataFrame) -> pd.DataFrame:
    longer = terms.reset_index(drop=True).reindex(range(len(terms) + 1))
    longer.loc[len(terms), ["term", "contribution"]] = name, summed["contribution"].sum()
    return longer
