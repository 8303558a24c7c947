"""The function that a fit minimises, with its derivatives, on a flat parameter vector θ."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.blocks import map_blocks, sum_blocks
from jprob.core.memory import how_many_fit
from jprob.core.pytrees import Loss, PyTree, count_components, one_example, unflatten
from jprob.core.results import static_field

# Arrays of one size that are alive at once in a pass, derivatives of the pass included.
LIVE_COPIES = 8


class Scores(NamedTuple):
    """Per example: its gradient in some basis is ``size * direction``; and its leverage."""

    size: Array
    direction: Array
    leverage: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """``f(θ) = Σ weights[i] loss(θ, data[i]) + penalty(θ)``, summed in blocks of examples."""

    loss: Loss
    data: PyTree
    weights: Array | None
    penalty: Callable[[PyTree], Array] | None
    structure: Any = static_field()
    shapes: tuple[jax.ShapeDtypeStruct, ...] = static_field()

    @classmethod
    def of(
        cls,
        loss: Loss,
        params: PyTree,
        data: PyTree,
        weights: Array | None = None,
        penalty: Callable[[PyTree], Array] | None = None,
    ) -> Self:
        """The objective for parameters shaped like ``params``. The callables must be pytrees."""
        leaves, structure = jax.tree.flatten(params)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return cls(loss, data, weights, penalty, structure, shapes)

    @property
    def n(self) -> int:
        return len(jax.tree.leaves(self.data)[0])

    @property
    def d(self) -> int:
        return count_components(self.shapes)

    @property
    def like(self) -> PyTree:
        """The structure and shapes of the parameters."""
        return self.structure.unflatten(self.shapes)

    @property
    def row_weights(self) -> Array:
        return jnp.ones(self.n) if self.weights is None else self.weights

    def take(self, rows: Array | slice) -> Self:
        """The same objective on some of the examples."""
        data, weights = jax.tree.map(lambda leaf: leaf[rows], (self.data, self.weights))
        return dataclasses.replace(self, data=data, weights=weights)

    def block_size(self, *, tangents: int = 1, extra: int = 0) -> int:
        """How many examples fit at once, with this many derivatives and more floats for each."""
        program = jax.make_jaxpr(lambda *args: self.loss(*args))(self.like, one_example(self.data))
        width = sum(math.prod(out.aval.shape) for eqn in program.eqns for out in eqn.outvars)
        return how_many_fit(LIVE_COPIES * (tangents * width + extra), self.n)

    def sum_over_blocks(self, function: Callable[[Self, Any], Any], size: int) -> Any:
        """The sum of ``function(block, rows)``; rows that only fill a block have weight zero."""
        if size >= self.n:
            return function(self, slice(None))

        def on_rows(rows: Array, present: Array) -> Any:
            block = self.take(rows)
            return function(dataclasses.replace(block, weights=block.row_weights * present), rows)

        return sum_blocks(on_rows, jnp.arange(self.n), size)

    def map_over_blocks(self, function: Callable[[Self, Any], Any], size: int) -> Any:
        """``function(block, rows)``, for a function whose outputs have one row per example."""
        if size >= self.n:
            return function(self, slice(None))
        return map_blocks(lambda rows: function(self.take(rows), rows), jnp.arange(self.n), size)

    def example_loss(self, theta: Array, example: PyTree) -> Array:
        return self.loss(unflatten(theta, self.like), example)

    def losses(self, theta: Array) -> Array:
        """Each example's loss, unweighted."""
        each = jax.vmap(self.example_loss, (None, 0))
        return self.map_over_blocks(lambda block, _: each(theta, block.data), self.block_size())

    def penalty_value(self, theta: Array) -> Array:
        if self.penalty is None:
            return jnp.zeros(())
        return jnp.reshape(self.penalty(unflatten(theta, self.like)), ())

    def value(self, theta: Array) -> Array:
        return jnp.sum(self.row_weights * self.losses(theta)) + self.penalty_value(theta)

    def gradient(self, theta: Array) -> Array:
        return jax.grad(self.value)(theta)

    def hessian_times(self, theta: Array, vectors: Array) -> Array:
        """A @ vectors, for the Hessian A and a matrix of shape ``(d, k)``."""

        def product(function: Callable[[Array], Array]) -> Array:
            return jax.vmap(lambda v: jax.jvp(jax.grad(function), (theta,), (v,))[1], 1, 1)(vectors)

        unpenalised = dataclasses.replace(self, penalty=None)
        size = self.block_size(tangents=vectors.shape[1])
        total = unpenalised.sum_over_blocks(lambda block, _: product(block.value), size)
        return total if self.penalty is None else total + product(self.penalty_value)

    def hessian(self, theta: Array, basis: Array | None = None) -> Array:
        """A, or ``basis' A basis``, whose rounding error grows only as √cond(A)."""
        if basis is None:
            return self.hessian_times(theta, jnp.eye(self.d))
        return basis.T @ self.hessian_times(theta, basis)

    def squared_gradients(self, theta: Array) -> Array:
        """The diagonal of ``Σ weights[i] g_i g_i'``."""
        return self.sum_over_blocks(
            lambda block, _: jnp.sum(block.row_weights[:, None] * block.gradients(theta) ** 2, 0),
            self.block_size(extra=self.d),
        )

    def gradients(self, theta: Array) -> Array:
        """The ``(n, d)`` per-example gradients, unweighted. Call it on one block."""
        return jax.vmap(jax.grad(self.example_loss), (None, 0))(theta, self.data)

    def projected_gradients(self, theta: Array, basis: Array) -> Array:
        """``gradients(theta) @ basis``. Call it on one block."""
        return self.gradients(theta) @ basis

    def scores(self, theta: Array, root: Array) -> Scores:
        """Gradients in the basis ``root``, where A⁻¹ = root root'. Call it on one block.

        The leverage is ``v'H_i v / v'g_i`` with ``v = A⁻¹ g_i``.
        """

        def own_hessian_times(vector: Array, example: PyTree) -> Array:
            return jax.jvp(lambda t: jax.grad(self.example_loss)(t, example), (theta,), (vector,))[
                1
            ]

        gradients = self.gradients(theta)
        fitted_exactly = jnp.all(gradients == 0, axis=1)
        # Such an example still has a leverage, along the range of its own Hessian.
        probe = root @ generic_vector(root.shape[1])
        stand_ins = jax.vmap(own_hessian_times, (None, 0))(probe, self.data)
        direction = jnp.where(fitted_exactly[:, None], stand_ins, gradients) @ root
        influence = direction @ root.T
        curvature = jnp.sum(influence * jax.vmap(own_hessian_times)(influence, self.data), axis=1)
        leverage = ratio(curvature, jnp.sum(direction**2, axis=1))
        return Scores(jnp.where(fitted_exactly, 0.0, 1.0), direction, leverage)


def generic_vector(length: int) -> np.ndarray:
    """A fixed vector that no structure in a user's problem is orthogonal to."""
    return np.random.default_rng(0).normal(size=length)


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is 0, with finite derivatives there."""
    vanishes = denominator == 0
    return jnp.where(vanishes, 0, numerator / jnp.where(vanishes, 1, denominator))
