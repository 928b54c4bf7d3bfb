"""What a term is. The built-in terms and a user's own are written against this file alone."""

import inspect
import re
from dataclasses import KW_ONLY, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.checks import check_names
from cfnumba.errors import ParameterError
from cfnumba.jit.structs import Struct, Vectors
from cfnumba.models.core.model import Contribution
from cfnumba.models.koren.driver.batch import Batch, TermModel

Vector = Any
"""A row of weights whose last axis is "factors". It takes +, −, ×, / and **, also with a number,
and NumPy's `sqrt`, `abs`, `minimum` and `maximum`."""


_FIELD = type(field())
_NOT_FOR_SCORES = {"__init__", "start", "update", "rule", "values", "explain"}


class Weights(NamedTuple):
    name: str
    axes: tuple[str | int, ...]
    power: float
    owner: str | int
    is_state: bool


def weights(
    name: str, *axes: str | int, power: float = 0, owner: str | None = None, state: bool = False
) -> Any:
    """Declare an array that a term learns. It starts at zero, which should mean "no effect".

    Parameters
    ----------
    name
        The attribute of the fitted model that holds it. Terms that give one name share the array.
    axes
        "users", "items", "factors", or a size. An unknown user or item finds zeros.
    power
        Training stretches the ratings. Weights that are in the ratings' units to this power, such
        as 1 for a bias, are shown to the user in those units. It never changes a score.
    owner
        "users" or "items", if that is not the first axis but each weight belongs to just one.
        Weights with no owner are shared by all ratings, so their model trains on one thread.
    state
        That the array is an optimiser's memory, such as AdaGrad's sums, and no part of the score.

    Examples
    --------
    >>> class Weekdays(cf.Term):
    ...     b = cf.weights("weekday_biases_", "users", 7, power=1)
    """
    if not axes:
        raise ParameterError('Give weights a name and then its axes: weights("tastes_", "users").')
    declared = Weights(name, axes, power, owner or axes[0], state)
    return field(init=False, default=None, metadata={"weights": declared})


def prepared() -> Any:
    """Declare data that a term reads and doesn't learn. The term's `prepare` sets it.

    Examples
    --------
    >>> class Weekdays(cf.Term):
    ...     weekday = cf.prepared()
    ...     def prepare(self, batch):
    ...         self.weekday = (batch.pairs.times // 86_400 % 7).astype(int)  # by row
    """
    return field(init=False, default=None)


class WithSettings(Struct):
    """A term or a loss. Its annotated attributes are its settings."""

    def __repr__(self) -> str:
        given = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.init)
        return f"{type(self).__name__}({', '.join(given)})"

    def but(self, **changes: Any) -> Self:
        """A copy with other values in some fields."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    def with_settings(self, model: TermModel) -> Self:
        """A copy with the value of each of the model's parameters that it names."""
        settings = {}
        for each in fields(self):
            if isinstance(value := getattr(self, each.name), str):
                check_names(type(model).__name__, [value], model.get_params(deep=False))
                value = model.setting(value)
            is_float = each.name in ("γ", "λ") or (each.type is float and isinstance(value, int))
            settings[each.name] = float(value) if is_float else value
        return self.but(**settings)


class AnyTerm(WithSettings):
    """What the kinds of term share."""

    γ: Any
    """The step size, or the name of the model's parameter that holds it."""
    λ: Any = 0.0
    """The regularisation, or the name of the model's parameter that holds it."""
    _: KW_ONLY

    label: ClassVar[str]
    """What `explain` calls the term: by default, the words of its class's name."""
    trained: ClassVar[bool] = True
    """False for a term that takes part only in scoring."""
    newcomers: ClassVar[Literal["descend", "leave"]] = "descend"
    """Whether `fold_in` runs the term's rule to learn its weights for the new users."""
    separable: ClassVar[bool] = False
    """That the term is a user's part plus an item's, which NumPy can evaluate for arrays of u, i
    and row. If every term is, lists come from a matrix product. A subclass inherits it only if it
    overrides nothing that a score depends on."""
    reads_other_users: ClassVar[bool] = False
    """That `prepare` or `values` needs the whole training data, or a user's code in it. It is True
    for a class that defines either, unless it says otherwise."""
    users_in_turn: ClassVar[bool] = False
    """That the term is quicker when each user's rows come together."""
    _weights: ClassVar[dict[str, Weights]]
    python_only = ("start", "prepare", "explain", "values", "class_name")

    def __init_subclass__(cls) -> None:
        # Declarations need no annotation.
        declared = {name: Any for name, value in vars(cls).items() if isinstance(value, _FIELD)}
        cls.__annotations__ = {"_": KW_ONLY} | declared | cls.__annotations__
        super().__init_subclass__()
        cls._weights = {
            each.name: each.metadata["weights"] for each in fields(cls) if each.metadata
        }
        methods = {name for name, value in vars(cls).items() if inspect.isfunction(value)}
        overridden = {name for name in methods if hasattr(super(cls, cls), name)}
        if overridden - _NOT_FOR_SCORES:
            cls.separable = vars(cls).get("separable", False)
        if overridden & {"prepare", "values"}:
            cls.reads_other_users = vars(cls).get("reads_other_users", True)
        cls.label = vars(cls).get("label") or re.sub(r"\B([A-Z])", r" \1", cls.__name__).lower()

    def __new__(cls, *_: Any, **arguments: Any) -> Any:
        check_names(cls.__name__, arguments, [each.name for each in fields(cls) if each.init])
        return super().__new__(cls)

    def start(self, model: TermModel, rng: np.random.Generator) -> None:
        """Write first values into the weights, which are zeros in the order of the model's ids."""

    def prepare(self, batch: Batch) -> None:
        """Set the fields that are `prepared`, before training and before each scoring."""

    def class_name(self) -> str:
        """What a profile calls the term."""
        return type(self).__name__

    @classmethod
    def declared_weights(cls) -> dict[str, Weights]:
        """By the term's field."""
        return cls._weights


class Term(AnyTerm):
    """A term that adds a number to the prediction. Its `score` and `update` are compiled by Numba.

    `u` and `i` index the weights of the rating's user and item, and `row` any `prepared` data.
    Ratings that run at once share no user and no item, so a term that uses only the weights of its
    own `u` and `i` is parallel. Any other trains on one thread.

    Parameters
    ----------
    γ, λ
        The step size and the regularisation: numbers, or the names of parameters of the model.
        γ shrinks after each epoch by the model's `learning_rate_decay`.

    Examples
    --------
    >>> class ItemBias(cf.Term):
    ...     b_i = cf.weights("item_biases_", "items", power=1)
    ...     def score(self, u, i, row):
    ...         return self.b_i[i]
    ...     def update(self, u, i, row, e):
    ...         self.b_i[i] += self.γ * (e - self.λ * self.b_i[i])
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "score" in vars(cls) and "explain" not in vars(cls):  # A parent's would tell of its own.
            cls.explain = Term.explain  # type: ignore[method-assign]

    def score(self, u: int, i: int, row: int) -> float:
        """This term's part of r̂_ui."""
        raise NotImplementedError

    def update(self, u: int, i: int, row: int, e: float) -> None:
        """Move each weight θ by γ (e ∂score/∂θ − λθ)."""

    def explain(self, u: int, i: int, row: int) -> list[Contribution]:
        """Named parts that add up to `score`. This runs in plain Python."""
        return [Contribution(self.label, self.score(u, i, row))]


class VectorTerm(AnyTerm):
    """A term on one side of the product of a user's vector and an item's."""

    def _compiled_field(self, name: str) -> Any:
        declared, value = self.declared_weights().get(name), getattr(self, name)
        if declared is not None and declared.axes[-1] == "factors" and value is not None:
            return Vectors.of(value).compiled()
        return super()._compiled_field(name)


class UserVector(VectorTerm):
    """A term that adds to the user's vector, which q_i multiplies: p_u is one.

    Its methods are compiled to run on a few factors at a time. So they must treat every factor
    alike, by +, −, ×, / and **, and NumPy's `sqrt`, `abs`, `minimum` and `maximum`. They may write
    only to weights whose last axis is "factors".

    Parameters
    ----------
    γ, λ
        As in `Term`.

    Examples
    --------
    >>> class Mood(cf.UserVector):
    ...     m = cf.weights("moods_", "users", "factors")
    ...     def vector(self, u, row):
    ...         return self.m[u]
    ...     def update(self, u, row, e, q_i):
    ...         self.m[u] += self.γ * (e * q_i - self.λ * self.m[u])
    """

    def vector(self, u: int, row: int) -> Vector:
        """This term's part of the user's vector."""
        raise NotImplementedError

    def update(self, u: int, row: int, e: float, q_i: Vector) -> None:
        """The rule. `q_i` is the item's whole vector, from before this rating's update."""

    def _run_phase(self, schedule: Any, group: int, block: int, phase: int) -> None:
        """The driver's: what a sum does before and after the cells of a wave."""


class ItemVector(VectorTerm):
    """A term that adds to the item's vector: q_i is one. It is the mirror image of `UserVector`.

    Parameters
    ----------
    γ, λ
        As in `Term`.

    Examples
    --------
    >>> class Style(cf.ItemVector):
    ...     s = cf.weights("styles_", "items", "factors")
    ...     def vector(self, i, row):
    ...         return self.s[i]
    ...     def update(self, i, row, e, user_vector):
    ...         self.s[i] += self.γ * (e * user_vector - self.λ * self.s[i])
    """

    def vector(self, i: int, row: int) -> Vector:
        """This term's part of the item's vector."""
        raise NotImplementedError

    def update(self, i: int, row: int, e: float, user_vector: Vector) -> None:
        """The rule. `user_vector` is the user's whole vector, from before this rating's update."""


class ItemSum(UserVector):
    """A term that adds z_u = |S|^-½ Σ_S a_uj v_j to the user's vector, over a set S of their items.

    It declares the weights v first, by items and factors, and then `z`, by users and factors. It
    gives the `rule` for one v_j, and the driver applies that to all of S at the cost of one.

    Parameters
    ----------
    γ, λ
        As in `Term`.
    leave_own_out
        Keep a training rating's own item out of the sum that predicts it.
    exponent
        That of |S|, or the name of the model's parameter that holds it.

    Examples
    --------
    >>> import numpy as np
    >>> class LikedSum(cf.ItemSum):
    ...     v = cf.weights("liked_factors_", "items", "factors")
    ...     z = cf.weights("liked_sums_", "users", "factors")
    ...     def values(self, model, entries):
    ...         return np.where(model.feedback_.values[entries] >= 4, 1, np.nan)
    ...     def rule(self, v_j, weight, e, q_i):
    ...         return v_j + self.γ * (e * weight * q_i - self.λ * v_j)
    """

    z: Floats = prepared()
    leave_own_out: bool = False
    exponent: float = -0.5

    newcomers = "leave"
    separable = True

    def values(self, model: TermModel, entries: Any) -> Floats | None:
        """a_uj for some entries of `model.feedback_`, with NaN outside S. None is 1 for N(u)."""
        return None

    def rule(self, v_j: Vector, weight: float, e: float, q_i: Vector) -> Vector:
        """The new v_j, whose `weight` in the sum is |S|^-½ a_uj.

        It must be one multiple of v_j, plus `weight` times a multiple of q_i that follows from e.
        """
        raise NotImplementedError

    def vector(self, u: int, row: int) -> Vector:
        return self.z[u]

    @classmethod
    def summed(cls) -> str:
        """The name of the field that holds v."""
        return next(name for name in cls.declared_weights() if name != "z")


class Loss(WithSettings):
    """What training minimises. Its `error` is compiled by Numba, and gives the e of every rule.

    It meets the ratings as training does: less their mean, and stretched to a standard deviation
    of about 1.1 unless the model has `normalize=False`. Its annotated attributes are its arguments.
    In `BPR`, r̂ is the margin r̂_ui − r̂_uj of a liked item over a drawn one, and r is 1.

    Examples
    --------
    >>> class Huber(cf.Loss):
    ...     δ: float = 1.5
    ...     def error(self, r, r_hat):
    ...         return min(max(r - r_hat, -self.δ), self.δ)
    """

    def error(self, r: float, r_hat: float) -> float:
        """−∂loss/∂r̂."""
        raise NotImplementedError

    def residual(self, r: float, r_hat: float) -> float:
        """What `train_rmse` is the root mean square of."""
        return r - r_hat


class SquaredError(Loss):
    """½ (r − r̂)², the loss of all of Koren's models."""

    def error(self, r: float, r_hat: float) -> float:
        return r - r_hat
