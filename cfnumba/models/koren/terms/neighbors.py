"""The learned weights between similar items: equations 10 and 11 of Koren (2008).

R^k is the items that u rated among the k nearest to i, and N^k is the same for any feedback. Here
j is a neighbour's place among those k, and d_uj is r_uj − b_uj. The paper's γ and λ are γ3 and λ8.
"""

from typing import Any

import numpy as np

from cfnumba.models.core.model import Contribution
from cfnumba.models.koren.driver.batch import Batch
from cfnumba.models.koren.driver.interface import Term, prepared, weights


class _NeighborTerm(Term):
    matches: Any = prepared()
    normalize: bool = True

    users_in_turn = True

    def prepare(self, batch: Batch) -> None:
        self.matches = batch.matches()

    def norm(self, members: Any) -> Any:
        """|R^k|^-½ or |N^k|^-½, which equations 6 to 8 go without."""
        one = np.float32(1)
        return one / np.sqrt(max(np.float32(len(members)), one)) if self.normalize else one

    def _by_neighbor(self, i: int, members: Any, parts: Any) -> list[Contribution]:
        return [
            Contribution(self.label, self.norm(members) * part, self.matches.item_at(i, j))
            for j, part in zip(members, parts, strict=True)
        ]


class RatedNeighbors(_NeighborTerm):
    """|R^k|^-½ Σ d_uj w_ij."""

    w: Any = weights("neighbor_weights_", "items", "k")

    label = "rated neighbor"

    def score(self, u: int, i: int, row: int) -> float:
        R, d = self.matches.rated()
        return self.norm(R) * self.matches.total(self.w[i], R, d)

    def update(self, u: int, i: int, row: int, e: float) -> None:
        R, d = self.matches.rated()
        norm = self.norm(R)
        for n, j in enumerate(R):
            self.w[i, j] += self.γ * (norm * e * d[n] - self.λ * self.w[i, j])

    def explain(self, u: int, i: int, row: int) -> list[Contribution]:
        R, d = self.matches.rated()
        return self._by_neighbor(i, R, d * self.w[i, R])


class ImplicitNeighbors(_NeighborTerm):
    """|N^k|^-½ Σ c_ij."""

    c: Any = weights("neighbor_offsets_", "items", "k", power=1)

    label = "implicit neighbor"

    def score(self, u: int, i: int, row: int) -> float:
        N, _ = self.matches.known()
        return self.norm(N) * self.matches.total(self.c[i], N, None)

    def update(self, u: int, i: int, row: int, e: float) -> None:
        N, _ = self.matches.known()
        norm = self.norm(N)
        for j in N:
            self.c[i, j] += self.γ * (norm * e - self.λ * self.c[i, j])

    def explain(self, u: int, i: int, row: int) -> list[Contribution]:
        N, _ = self.matches.known()
        return self._by_neighbor(i, N, self.c[i, N])
