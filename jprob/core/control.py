"""Control flow that stays cheap under ``vmap``."""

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

    return jax.lax.cond(_in_any_lane(needed), updated, lambda state: state, state)


def in_any_lane(needed: Array) -> Array:
    """A predicate that keeps ``lax.cond`` a real branch under ``vmap``: true if any lane's is.

    Unlike `only_if`, such a branch can be differentiated. It must be harmless in the lanes that
    did not ask for it.
    """
    return _in_any_lane(needed)


@jax.custom_batching.custom_vmap
def _in_any_lane(flag: Array) -> Array:
    return jnp.any(flag)


@_in_any_lane.def_vmap
def _across_lanes(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _in_any_lane(flags), False
