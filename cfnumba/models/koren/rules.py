"""What the update rules share: which terms are on, the step sizes, and the rating in hand."""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.jit.compiling import inlined


class Terms(NamedTuple):
    """The parts of the one formula that a model has, besides its biases."""

    p: bool
    x: bool
    y: bool
    leave_own_out: bool
    neighbors: bool
    time: bool


class Step(NamedTuple):
    """θ += γ (gradient − λ θ), as θ = keep · θ + rate · gradient."""

    rate: np.float32
    keep: np.float32


class Steps(NamedTuple):
    bias: Step
    factor: Step
    implicit: Step
    neighbor: Step
    day: Step
    bin: Step
    drift: Step


class Visit(NamedTuple):
    """One rating: its place in the schedule, its user's slot and seat, and its item's slot."""

    place: int
    user: int
    seat: int
    item: int
    deviation: np.float32
    """dev_u(t)."""
    own_weight: np.float32
    """The weight of x_i in z, which `leave_own_out` takes out again."""
    own_keep: np.float32
    """How much of x_i has survived the user's ratings so far."""


class Biases(NamedTuple):
    users: Floats
    items: Floats


@inlined
def descend(weight: np.float32, gradient: np.float32, step: Step) -> np.float32:
    return step.keep * weight + step.rate * gradient


@inlined
def bias_score(biases: Biases, visit: Visit) -> np.float32:
    return biases.users[visit.user] + biases.items[visit.item]


@inlined
def update_biases(biases: Biases, visit: Visit, error: np.float32, step: Step) -> None:
    biases.users[visit.user] = descend(biases.users[visit.user], error, step)
    biases.items[visit.item] = descend(biases.items[visit.item], error, step)
