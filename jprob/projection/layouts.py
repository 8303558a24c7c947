"""How cells make up margins: along the axes of a table, or by the categories of survey rows."""

import dataclasses
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.long_sums import MAX_PLAIN_LENGTH, column_sums

# A scatter adds its terms one by one, and float32 loses digits in longer runs than this.
MAX_RUN = 64
# Partial sums held per row, at most.
MAX_PARTIAL_SUMS = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Grid:
    """A table. Margin ``k`` keeps ``axes[k]``, which ascend, and is flattened."""

    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    axes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})

    def total(self, cells: Array, k: int) -> Array:
        others = self._others(k)
        if others[:1] == (0,) and len(cells) > MAX_PLAIN_LENGTH:
            later = jnp.sum(cells, axis=others[1:])
            return column_sums(later.reshape(len(cells), -1))
        return jnp.sum(cells, axis=others).ravel()

    def largest(self, cells: Array, k: int) -> Array:
        return jnp.max(cells, axis=self._others(k)).ravel()

    def spread(self, levels: Array, k: int) -> Array:
        """A value per level, in a shape that broadcasts to the cells."""
        return levels.reshape([n if a in self.axes[k] else 1 for a, n in enumerate(self.shape)])

    def _others(self, k: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.axes[k])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """A cell per row. ``codes[k]`` is each row's level of margin ``k``, below ``sizes[k]``."""

    codes: list[Array]
    sizes: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def total(self, cells: Array, k: int) -> Array:
        n, size = len(cells), self.sizes[k]
        copies = max(1, min(n // MAX_RUN, MAX_PARTIAL_SUMS * n // size))
        slots = jnp.arange(n, dtype=jnp.int32) // math.ceil(n / copies) * size + self.codes[k]
        partial = jax.ops.segment_sum(cells, slots, copies * size, mode="promise_in_bounds")
        return jnp.sum(partial.reshape(copies, size), axis=0)

    def largest(self, cells: Array, k: int) -> Array:
        return jax.ops.segment_max(cells, self.codes[k], self.sizes[k], mode="promise_in_bounds")

    def spread(self, levels: Array, k: int) -> Array:
        return levels.at[self.codes[k]].get(mode="promise_in_bounds", wrap_negative_indices=False)


Layout: TypeAlias = Grid | Rows


def spread_sum(layout: Layout, per_margin: list[Array]) -> Array:
    """The sum, in each cell, of the values of its levels."""
    return sum(layout.spread(levels, k) for k, levels in enumerate(per_margin))  # type: ignore[return-value]


def split_like(vector: Array, per_margin: list[Array]) -> list[Array]:
    """Undo ``jnp.concatenate(per_margin)``."""
    return list(jax.lax.split(vector, [len(levels) for levels in per_margin]))


def ratio(numerator: Array, denominator: Array) -> Array:
    """A quotient that is zero, with its derivative, where the denominator is not positive."""
    present = denominator > 0
    # The derivative of a plain quotient squares the denominator, which may underflow.
    unit = jax.lax.stop_gradient(jnp.where(present, denominator, 1))
    inverse = 1 / unit
    return jnp.where(present, numerator * inverse / jnp.where(present, denominator * inverse, 1), 0)
