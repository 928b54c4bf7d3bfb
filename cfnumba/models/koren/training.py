"""One run of stochastic gradient descent: its working arrays, its steps and its epochs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.data.feedback import Feedback
from cfnumba.errors import DivergenceError
from cfnumba.jit.atomics import new_counters
from cfnumba.jit.sorting import gather
from cfnumba.jit.threads import thread_count
from cfnumba.models.koren.epoch import Job, train_waves
from cfnumba.models.koren.factor_rules import Factors
from cfnumba.models.koren.layout import lay_out
from cfnumba.models.koren.neighbor_rules import Neighborhood, new_scratches
from cfnumba.models.koren.rules import Biases, Step, Steps, Terms
from cfnumba.models.koren.sum_rules import Sums
from cfnumba.models.koren.time_rules import Times
from cfnumba.progress import batches

# Errors this many times those of predicting nothing at all can only come from divergence.
_RUNAWAY = 10
_WORK_PER_CALL = 1 << 28
_NEGLIGIBLE = 1e-20

NO_VALUES = np.empty(0, dtype=np.float32)
NO_VECTORS = np.empty((0, 0), dtype=np.float32)
_NO_INDICES = np.empty(0, dtype=np.uint32)


class Training:
    """Starts with every term off. A model fills in its own, and then runs the epochs.

    The arrays are in slot order and in training units, which are `stretch` times a rating's.
    """

    def __init__(
        self,
        feedback: Feedback,
        terms: Terms,
        stretch: float,
        rate_decay: float,
        seed: int | None,
        publish: Callable[["Training"], None],
    ) -> None:
        self.feedback, self.terms, self.stretch = feedback, terms, stretch
        self.rng = np.random.default_rng(seed)
        self.layout, self._entries = lay_out(feedback, terms, self.rng)
        unrated_before = np.searchsorted(np.flatnonzero(np.isnan(feedback.values)), feedback.starts)
        self.n_ratings = np.diff(feedback.starts - unrated_before).astype(np.uint32)
        """|R(u)|, by user."""
        self.targets = NO_VALUES
        self.biases = Biases(NO_VALUES, NO_VALUES)
        self.factors = Factors(NO_VECTORS, NO_VECTORS, NO_VECTORS)
        self.sums = Sums(
            x=NO_VECTORS,
            y=NO_VECTORS,
            x_weights=NO_VALUES,
            y_weights=NO_VALUES,
            gains=NO_VALUES,
            n_ratings=_NO_INDICES,
            keep_powers=NO_VALUES,
            z=NO_VECTORS,
            gradients=NO_VECTORS,
            n_visited=_NO_INDICES,
            block_z=NO_VECTORS,
            own_gradients=NO_VECTORS,
        )
        self.neighborhood = Neighborhood(np.empty((0, 0), np.int32), NO_VECTORS, NO_VECTORS, True)
        self.residuals = NO_VALUES
        self.times = Times(NO_VALUES, _NO_INDICES, _NO_INDICES, NO_VALUES, NO_VALUES, NO_VALUES)
        self.rates: dict[str, tuple[float, float]] = {}
        """γ and λ, for each field of `Steps` that is in use."""
        self.step_sizes: dict[str, float] = {}
        """The parameters to name if training diverges."""
        self._rate_decay, self._publish = rate_decay, publish
        self._epoch = 0

    def by_visit(self, values: Any) -> Any:
        """A value for each entry of the feedback, in the order of the schedule."""
        return gather(values, self._entries)

    def end_preparation(self) -> None:
        del self._entries

    def run_epoch(self, epoch: int) -> float:
        self._epoch = epoch
        job = self._job(pace=self._rate_decay ** (epoch - 1))
        n_blocks, n_waves = job.schedule.n_blocks, self.layout.n_waves
        n_items = self.feedback.n_items if self.terms.neighbors else 0
        scratches = new_scratches(min(thread_count(), n_blocks), n_items)
        work = len(self.feedback) * (8 + self.factors.q.shape[1] + self.neighborhood.w.shape[1])
        # In a fixed order, p_u would learn to offset what y happens to be at that user's turn.
        waves = self.rng.permutation(n_waves)
        for part in batches("Epoch", n_waves, n_waves * _WORK_PER_CALL // work):
            train_waves(job, waves[part], new_counters(n_blocks), scratches)
        rmse = float(np.sqrt(job.squared_errors.sum() / self.feedback.n_ratings)) / self.stretch
        if not rmse <= _RUNAWAY * max(
            np.hypot(self.feedback.mean, self.feedback.std), 1 / self.stretch
        ):
            raise self.divergence()
        return rmse

    def publish(self) -> None:
        self._publish(self)

    def divergence(self) -> DivergenceError:
        steps = ", ".join(f"{name}={rate:g}" for name, rate in self.step_sizes.items())
        return DivergenceError(
            f"Training diverged in epoch {self._epoch}, with {steps}. Lower the step size, and "
            "look for ratings that are far outside the scale."
        )

    def _job(self, pace: float) -> Job:
        rates = (self.rates.get(name, (0, 0)) for name in Steps._fields)
        steps = Steps(*(_step(pace * rate, reg) for rate, reg in rates))
        return Job(
            self.terms,
            steps,
            self.layout.schedule,
            self.targets,
            self.biases,
            self.factors,
            self.sums._replace(keep_powers=_powers(steps.implicit.keep, self.sums.n_ratings)),
            self.neighborhood,
            self.feedback.by_user(self.residuals),
            self.times,
            np.zeros(self.layout.schedule.n_blocks),
        )


@np.errstate(over="ignore")
def _step(rate: float, reg: float) -> Step:
    return Step(np.float32(rate), np.float32(1 - rate * reg))


@np.errstate(over="ignore")
def _powers(base: np.float32, exponents: Any) -> Floats:
    """Every power up to the highest exponent, cut to zero before the slow denormal numbers."""
    powers = np.float64(base) ** np.arange(exponents.max(initial=0) + 1)
    return np.where(np.abs(powers) < _NEGLIGIBLE, 0, powers).astype(np.float32)
