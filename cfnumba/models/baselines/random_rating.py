"""`RandomRating`: what no knowledge at all would score."""

import numpy as np

from cfnumba.arrays import Codes, Doubles
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.kernels import keyed_normals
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

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.global_mean_, self.std_ = feedback.mean, feedback.std
        self.key_ = int(np.random.default_rng(self.random_state).integers(2**53))

    def _add_items(self, items: Codes) -> None:
        """A draw needs nothing but the item's code."""

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        draws = np.empty(len(pairs.users))
        keyed_normals(self.key_, pairs.users, pairs.items, draws)
        return self.global_mean_ + self.std_ * draws
