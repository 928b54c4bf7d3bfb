"""Running the chain as epochs, and handing its averages to the model."""

from typing import TYPE_CHECKING

import numpy as np

from cfnumba.models.bayesian.chain import ITEM_STRENGTH, USER_STRENGTH, Chain
from cfnumba.models.bayesian.samples import Samples

if TYPE_CHECKING:
    from cfnumba.models.bayesian.bayesian_svdpp import BayesianSVDpp


class Sampling:
    """The `Trainer` of a `BayesianSVDpp`."""

    def __init__(self, model: "BayesianSVDpp", chain: Chain) -> None:
        self.model, self.chain = model, chain
        self.samples = Samples(model.n_epochs, model.n_samples)

    def run_epoch(self, epoch: int) -> float:
        rmse = self.chain.sweep()
        self.samples.begin_sweep(epoch)
        self._record()
        return rmse * self.model.rating_unit_

    def _record(self) -> None:
        chain, users, items = self.chain, self.chain.users, self.chain.items
        user_vectors, item_vectors = users.centered_vectors(), items.centered_vectors()
        self.samples.add_by_stretch(
            users=user_vectors, items=item_vectors, implicit=users.implicit.vectors
        )
        time_biases = [groups.biases for groups in chain.time_groups]
        self.samples.add_overall(
            offset=users.mean_bias + items.mean_bias,
            user_squares=user_vectors**2,
            item_squares=item_vectors**2,
            user_precisions=users.prior.precisions,
            noise=1 / chain.noise_precision,
            user_noise=1 / users.reliabilities,
            item_noise=1 / items.reliabilities,
            time_biases=np.concatenate([np.empty(0, dtype=np.float32), *time_biases]),
            time_variances=1 / chain.time_precisions,
        )

    def publish(self) -> None:
        model, samples, mean = self.model, self.samples, self.samples.mean
        model.global_mean_ = model.feedback_.mean + model.rating_unit_ * mean("offset")
        users = samples.summarize("users", "user_squares")
        model.user_biases_, model.user_factors_, model.user_variances_ = users
        items = samples.summarize("items", "item_squares")
        model.item_biases_, model.item_factors_, model.item_variances_ = items
        model.implicit_vectors_ = samples.stretch_means("implicit")
        model.user_precisions_ = mean("user_precisions")
        model.time_biases_, model.time_variances_ = mean("time_biases"), mean("time_variances")
        # 1 / reliability has this mean under the prior, which is all that a stranger has.
        usual_user, usual_item = (n / (n - 2) for n in (USER_STRENGTH, ITEM_STRENGTH))
        model.noise_variance_ = mean("noise") * usual_user * usual_item
        model.user_noise_ = np.log(mean("user_noise") / usual_user)
        model.item_noise_ = np.log(mean("item_noise") / usual_item)
