"""Control flow that stays cheap under ``vmap``."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

State = TypeVar("State")


def only_if(needed: Array, update: Callable[[State], State], state: State) -> State:
    """``update(state) if needed else state``, for a rare and costly update; not differentiable.

    Under ``vmap``, ``lax.cond`` always runs both branches. A loop of at most one turn runs only
    when some lane needs it.
    """
    return jax.lax.while_loop(
        lambda carry: carry[0], lambda carry: (jnp.array(False), update(carry[1])), (needed, state)
    )[1]
