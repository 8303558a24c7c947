"""Derivatives of a solver's output, of any order and in both modes, without unrolling it.

A solver runs on ``stop_gradient(params)``. These functions give its output the derivative in
``params`` that the solution has. Their function arguments must not close over arrays: what they
need comes in through ``known``, which carries no derivative, or through ``params``.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jprob.core.weighted_systems import solve_weighted


def implicit_solution(
    residual: Callable[[Array, Any, Any], tuple[Array, Array]],
    solution: Array,
    known: Any,
    params: Any,
) -> Array:
    """``solution``, differentiated as the root in ``z`` of ``residual(z, known, params)``.

    ``residual`` returns the residual vector and non-negative weights that, applied to the rows of
    its Jacobian in ``z``, make that symmetric and positive definite. A coordinate of weight zero
    must have the identity's column. A linear solve that fails gives NaN.
    """
    return _implicit(residual, solution, known, params)


def envelope(objective: Callable[[Any, Any, Any], Any], value: Any, known: Any, params: Any) -> Any:
    """``value``, with the derivative of ``objective(known, held, moving)`` in ``moving`` alone.

    Both are set to ``params``. An optimum's value computes its optimiser from ``held``: the first
    derivative then needs no linear solve, and higher ones pass through that optimiser. The
    objective is not evaluated unless a derivative is taken.
    """
    return _envelope(objective, value, known, params)


def first_order_only(what: str, value: Any) -> Any:
    """``value``, for use in `envelope`'s ``held``: a second derivative through it is refused."""
    return envelope(functools.partial(_refuse, what), value, None, value)


def _refuse(what: str, *arguments: Any) -> Any:
    raise ValueError(f"{what} has first derivatives only.")


def _second_argument(function: Callable[..., Any], value: Any, known: Any, params: Any) -> Any:
    return value


_implicit = jax.custom_jvp(_second_argument, nondiff_argnums=(0,))
_envelope = jax.custom_jvp(_second_argument, nondiff_argnums=(0,))


@functools.partial(_envelope.defjvp, symbolic_zeros=True)
def _envelope_jvp(objective: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    _, known, params = primals
    with jax.default_matmul_precision("highest"):
        tangent = _push_forward(lambda p: objective(known, params, p), params, tangents[2])
    return _envelope(objective, *primals), tangent


@functools.partial(_implicit.defjvp, symbolic_zeros=True)
def _implicit_jvp(residual: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    _, known, params = primals
    root = _implicit(residual, *primals)
    with jax.default_matmul_precision("highest"):
        forcing = _push_forward(lambda p: residual(root, known, p)[0], params, tangents[2])
        _, jacobian, metric = jax.linearize(
            lambda z: residual(z, known, params), root, has_aux=True
        )
        return root, solve_weighted(jacobian, -forcing, jax.lax.stop_gradient(metric))


def _push_forward(function: Callable[[Any], Any], params: Any, tangents: Any) -> Any:
    """A JVP in only those leaves that move, which spares the work for the rest."""
    leaves, tree = jax.tree.flatten(params)
    moving = {
        position: tangent
        for position, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero)
    }

    def of_moving(new: dict[int, Array]) -> Any:
        return function(
            jax.tree.unflatten(tree, [new.get(i, leaf) for i, leaf in enumerate(leaves)])
        )

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]
