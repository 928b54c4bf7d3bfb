"""`RandomRating`: what no knowledge at all would score."""

from typing import Any, ClassVar

import numpy as np
from numba import uint64

from cfnumba.arrays import UNKNOWN, Codes, Doubles
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ids import encode_ids
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.models.baselines.biases import numbered
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Seed
from cfnumba.models.core.state import learned


class RandomRating(Model):
    """r̂ = a normal draw with the mean and standard deviation of the training ratings.

    A pair always gets the same draw. All unknown users count as one, as do all unknown items.

    Examples
    --------
    >>> model = cf.RandomRating().fit([("ann", "up", 5), ("bob", "cars", 2)])
    >>> first, again = model.predict([("ann", "cars"), ("ann", "cars")])
    >>> bool(first == again)
    True
    """

    random_state: Seed = 0
    """The seed of the draws."""

    global_mean_: float = learned()
    std_: float = learned()
    key_: int = learned()
    user_numbers_: Codes = learned("users", dtype=np.int32)
    """What tells users' draws apart. They are numbered from 1, as they come."""
    last_number_: int = learned()

    reads_other_users: ClassVar[bool] = False

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.global_mean_, self.std_ = feedback.mean, feedback.std
        self.key_ = int(np.random.default_rng(self.random_state).integers(2**53))
        self.user_numbers_, self.last_number_ = numbered(feedback.n_users), feedback.n_users

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        n_users = state["feedback_"].n_users
        return {"user_numbers_": numbered(n_users), "last_number_": n_users} | state

    def _fold_in(self, users: Codes) -> None:
        """New users are numbered in the order of their ids, however they were asked about."""
        new = users[self.user_numbers_[users] == 0]
        places = encode_ids(self.feedback_.users.labels[new], "user")[1] if len(new) > 1 else 0
        self.user_numbers_[new] = self.last_number_ + 1 + places
        self.last_number_ += len(new)

    def _add_items(self, items: Codes) -> None:
        """A draw needs nothing but the item's code."""

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        draws = np.empty(len(pairs.users))
        users = np.where(pairs.users == UNKNOWN, 0, self.user_numbers_[pairs.users])
        _keyed_normals(self.key_ - 1, users, pairs.items, draws)
        return self.global_mean_ + self.std_ * draws


@kernel
def _keyed_normals(key: int, users: Codes, items: Codes, draws: Doubles) -> None:
    """A standard normal draw that depends only on the key and the pair, by Box and Muller."""
    for pair in range(len(draws)):
        bits = _scramble(_scramble(uint64(key + users[pair])) + uint64(items[pair] + 1))
        radius = np.sqrt(-2 * np.log(((bits >> uint64(32)) + 0.5) / 2**32))
        draws[pair] = radius * np.cos(2 * np.pi * (bits & uint64(2**32 - 1)) / 2**32)


@inlined
def _scramble(bits: np.uint64) -> np.uint64:
    """A step of SplitMix64 (Steele, Lea & Flood 2014)."""
    bits += uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))
