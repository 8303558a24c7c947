"""Derivatives of a solver's output, of any order and in both modes, without unrolling it.

A solver runs on ``stop_gradient(params)``. These functions give its output the derivative in
``params`` that the solution has. Their function arguments must not close over arrays: what they
need comes in through ``known``, which carries no derivative, or through ``params``.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

# Added to the Jacobian's diagonal, in rounding errors, so that it stays positive definite.
RIDGE_ULPS = 2
# Conjugate gradients gain a fixed factor every sqrt(condition number) <= eps**-0.5 steps.
MAX_LINEAR_ITER = 20_000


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
        return root, _solve_linear(jacobian, -forcing, jax.lax.stop_gradient(metric))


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


def _solve_linear(jacobian: Callable[[Array], Array], forcing: Array, metric: Array) -> Array:
    """Conjugate gradients on the coordinates with weight, and substitution for the others."""
    eps = jnp.finfo(metric.dtype).eps
    weighted = metric > eps**2 * jnp.max(metric)
    root = jnp.sqrt(jnp.where(weighted, metric, 0))
    inverse_root = jnp.where(weighted, 1 / root, 0)

    def symmetrised(vector: Array) -> Array:
        return root * jacobian(inverse_root * vector) + RIDGE_ULPS * eps * vector

    def conjugate_gradients(target: Array) -> Array:
        size = jnp.maximum(jnp.max(jnp.abs(target)), jnp.finfo(metric.dtype).tiny)
        target = target / size
        found, _ = jax.scipy.sparse.linalg.cg(
            symmetrised, target, tol=eps**0.7, maxiter=MAX_LINEAR_ITER
        )
        miss, norm = jnp.linalg.norm(symmetrised(found) - target), jnp.linalg.norm
        solved = miss <= eps**0.4 * norm(target) + 100 * eps * norm(found)
        return jnp.where(solved, found * size, jnp.nan)

    def solve(matvec: Callable[[Array], Array], target: Array) -> Array:
        found = inverse_root * conjugate_gradients(root * target)
        return jnp.where(weighted, found, target - matvec(found))

    def solve_transposed(vecmat: Callable[[Array], Array], target: Array) -> Array:
        direct = jnp.where(weighted, 0, target)
        return direct + root * conjugate_gradients(inverse_root * (target - vecmat(direct)))

    return jax.lax.custom_linear_solve(jacobian, forcing, solve, solve_transposed)
