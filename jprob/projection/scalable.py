"""Cells that are scaled one margin at a time, by the cheapest means that their layout allows."""

from typing import NamedTuple, Self, TypeAlias

import jax.numpy as jnp
from jax import Array

from jprob.projection.layouts import Grid, Layout

# A longer product may round a margin by more than the default tolerance.
MAX_FACTORED_SIDE = 3000


class Rewritten(NamedTuple):
    """Cells in any layout. Each scaling rewrites them."""

    layout: Layout
    cells: Array

    def total(self, k: int) -> Array:
        return self.layout.total(self.cells, k)

    def scaled(self, factors: Array, k: int) -> Self:
        return self._replace(cells=self.cells * self.layout.spread(factors, k))


class Factored(NamedTuple):
    """A matrix that is only read, and the factors of its rows and of its columns."""

    matrix: Array
    rows: Array
    columns: Array

    @property
    def cells(self) -> Array:
        return self.rows[:, None] * self.matrix * self.columns[None, :]

    def total(self, k: int) -> Array:
        if k == 0:
            return self.rows * (self.matrix @ self.columns)
        return (self.rows @ self.matrix) * self.columns

    def scaled(self, factors: Array, k: int) -> Self:
        if k == 0:
            return self._replace(rows=self.rows * factors)
        return self._replace(columns=self.columns * factors)


Scalable: TypeAlias = Rewritten | Factored


def scalable(layout: Layout, cells: Array) -> Scalable:
    """The cells, not yet scaled."""
    is_matrix = isinstance(layout, Grid) and cells.ndim == 2 and layout.axes == ((0,), (1,))
    if is_matrix and max(cells.shape) <= MAX_FACTORED_SIDE:
        return Factored(cells, *(jnp.ones(n, cells.dtype) for n in cells.shape))
    return Rewritten(layout, cells)
