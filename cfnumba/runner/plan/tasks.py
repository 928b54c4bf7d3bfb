"""What a worker is asked to do, and what it hands back."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle

from cfnumba.arrays import Doubles
from cfnumba.models.core.model import Model
from cfnumba.runner.plan.experiment import Metric, RankingTable, TopKTable
from cfnumba.runner.plan.model_spec import classes_in
from cfnumba.runner.plan.own_code import is_local, own_modules
from cfnumba.runner.store.records import Run


class Scoring(NamedTuple):
    """What every run of a study measures."""

    metrics: tuple[Metric, ...]
    top_k: TopKTable = TopKTable()
    ranking: RankingTable = RankingTable()
    qualifying: bool = False


class Outcome(NamedTuple):
    run: Run
    qualifying: Doubles | None = None


@dataclass(frozen=True)
class Task:
    """One run that is still to do."""

    name: str
    model: Model
    blank: Run
    """The run's record, with no figures yet."""
    scoring: Scoring
    jobs: int | None = None
    """Threads. None leaves it to whatever runs the task."""
    optional: bool = False

    def record(self, **fields: Any) -> Run:
        return Run.model_validate(dict(self.blank) | fields)

    def failed(self, problem: str) -> Outcome:
        return Outcome(self.record(status="failed", problem=problem))

    def left_out(self, reason: str) -> Outcome:
        return Outcome(self.record(status="left out", problem=reason))

    def packed(self) -> bytes:
        """A pickle that carries the user's own code with it, as a worker may not have the files."""
        modules = {m for cls in classes_in(self.model) for m in own_modules(cls) if is_local(m)}
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(self)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
