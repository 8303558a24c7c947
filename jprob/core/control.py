"""Branches that stay cheap, under ``vmap`` too."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

State = TypeVar("State")


def only_if(needed: Array, update: Callable[[State], State], state: State) -> State:
    """``update(state) if needed else state``, for a rare and costly update.

    Under ``vmap``, ``lax.cond`` always runs both branches. This runs the update only when some
    lane needs it. A loop of at most one turn would not do: XLA moves whatever does not depend on
    the loop's state in front of it, where it always runs.
    """

    def updated(state: State) -> State:
        return jax.tree.map(lambda new, old: jnp.where(needed, new, old), update(state), state)

    return jax.lax.cond(in_any_lane(needed), updated, lambda state: state, state)


def unfused(compute: Callable[[], State], always: Array) -> State:
    """``compute()``, stored before it is used; ``always`` is true, but not known to the compiler.

    A CPU's compiler would repeat an exponential for each use, or run it unvectorised inside a
    matrix product. It drops optimisation barriers first, but keeps branches.
    """
    shapes = jax.eval_shape(compute)
    return jax.lax.cond(always, compute, lambda: jax.tree.map(jnp.zeros_like, shapes))


@jax.custom_batching.custom_vmap
def in_any_lane(needed: Array) -> Array:
    """A predicate that keeps ``lax.cond`` a real branch under ``vmap``: true if any lane's is.

    Unlike `only_if`, such a branch can be differentiated. It must be harmless in the lanes that
    did not ask for it.
    """
    return jnp.any(needed)


@in_any_lane.def_vmap
def _across_lanes(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return in_any_lane(flags), False
