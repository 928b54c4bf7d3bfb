"""Splitting b_u + b_i + p_u · q_i into reasons. A vector here is samples × components."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cfnumba.arrays import UNKNOWN, Doubles, Floats
from cfnumba.jit.sparse import Indices
from cfnumba.models.bayesian.posterior import Posterior
from cfnumba.models.core.coded import FEATURE_TERM, Contribution


class Split(NamedTuple):
    """A user's or an item's vector, as the part a_f v_f of each of its features, and the rest."""

    parts: dict[str, Floats]
    rest: Doubles

    @classmethod
    def of(cls, known: Posterior, regression: Floats, code: int) -> "Split":
        """With no parts yet."""
        vector = np.insert(known.factors[code], 0, known.biases[code], axis=1)
        return cls({}, (regression[0] if code == UNKNOWN else vector).astype(np.float64))

    def by_features(self, row: csr_array, names: list[str], vectors: Floats) -> "Split":
        found = zip(row.indices, row.data, strict=True)
        parts = {FEATURE_TERM + names[f]: value * vectors[f] for f, value in found}
        return Split(parts, self.rest - sum(parts.values()))


def reasons(user: Split, item: Split, sources: Indices, implicit: Floats) -> list[Contribution]:
    """`implicit` has the part |N(u)|^-½ y_j of the user's vector for each of their `sources` j.

    The item's features meet the whole user, and the user's parts meet only the rest of the item.
    """
    p, q = user.rest + sum(user.parts.values()), item.rest

    def product(left: Floats | Doubles, right: Doubles) -> Doubles:
        return np.einsum("...sk,sk->...", left[..., 1:], right[:, 1:]) / len(right)

    terms = [
        Contribution(name, own[:, 0].mean() + product(own, other))
        for parts, other in ((item.parts, p), (user.parts, q))
        for name, own in parts.items()
    ]
    terms += [Contribution("user bias", user.rest[:, 0].mean())]
    terms += [Contribution("item bias", q[:, 0].mean())]
    shares = product(implicit, q)
    terms += [Contribution("factors", float(product(user.rest, q) - shares.sum()))]
    by_item = zip(shares.tolist(), sources.tolist(), strict=True)
    return terms + [Contribution("implicit factors", *each) for each in by_item if each[0]]
