"""An entropic transport problem, whose costs are stored or recomputed in blocks of rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import scan_blocks
from jprob.core.costs import Cost, cost_matrix
from jprob.core.memory import fits, how_many_fit

# A dense solve holds the costs, the kernel and, under `grad`, their cotangent.
DENSE_MATRICES = 3
# Up to this many columns, recomputing a squared distance is faster than reading it from memory.
MAX_RECOMPUTED_COLUMNS = 3
# Entries per block: small enough to stay in cache, large enough to share among threads.
BLOCK_ENTRIES = 2**20


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Costs:
    """An ``(n, m)`` cost matrix: ``rows`` itself, or ``cost`` between ``rows`` and ``columns``."""

    rows: Array
    columns: Array | None = None
    cost: Cost | None = None
    # The cost takes a column's point first.
    swapped: bool = dataclasses.field(default=False, metadata={"static": True})

    @classmethod
    def between(cls, cost: Cost | None, x: Array, y: Array | None = None) -> Self:
        """Costs between points, stored if that fits and is faster; ``y=None`` means ``x``."""
        lazy = cls(x, x if y is None else y, cost)
        cheap = cost is None and x.shape[1] <= MAX_RECOMPUTED_COLUMNS
        return cls(cost_matrix(cost, x, y)) if lazy.dense and not cheap else lazy

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.rows.shape[1] if self.columns is None else len(self.columns)

    @property
    def dense(self) -> bool:
        """Whether whole matrices are held at once."""
        return self.columns is None or fits(DENSE_MATRICES * self.shape[0] * self.shape[1])

    def transposed(self) -> "Costs":
        if self.columns is None:
            return Costs(self.rows.T)
        return Costs(self.columns, self.rows, self.cost, not self.swapped)

    def block(self, rows: Array) -> Array:
        """The costs of some of ``self.rows``."""
        if self.columns is None:
            return rows
        if self.swapped and self.cost is not None:
            return cost_matrix(self.cost, self.columns, rows).T
        return cost_matrix(self.cost, rows, self.columns)

    def scan(
        self, function: Callable[..., tuple[Any, Any]], weights: Array, *per_row: Array
    ) -> Any:
        """Apply ``function(costs, weights, *per_row)`` to blocks of rows.

        It returns outputs per row, which are joined, and weighted sums, which are added.
        """
        n, m = self.shape
        size = n if self.dense else how_many_fit(4 * DENSE_MATRICES * m, max(BLOCK_ENTRIES // m, 8))

        def on_block(block: tuple[Array, ...], present: Array) -> tuple[Any, Any]:
            rows, weights, *others = block
            return function(self.block(rows), jnp.where(present, weights, 0), *others)

        return scan_blocks(on_block, (self.rows, weights, *per_row), size)

    def mean_magnitude(self, a: Array, b: Array) -> Array:
        """The weighted mean of the absolute costs."""
        return self.scan(lambda costs, a: (None, a @ (jnp.abs(costs) @ b)), a)[1]


class Problem(NamedTuple):
    """Minimise <π, C> + ε KL(π | a ⊗ b) over couplings π of the probability vectors a and b."""

    costs: Costs
    a: Array
    b: Array
    epsilon: Array
