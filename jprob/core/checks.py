"""Checks on the values of inputs. They run inside kernels, so they also cover traced calls."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.status import Check, Status


def finite(**inputs: Any) -> list[Check]:
    """Each named array or pytree has no NaN or infinity. ``None`` passes."""
    return [
        Check(
            jnp.array([~jnp.all(jnp.isfinite(leaf)) for leaf in jax.tree.leaves(value)], bool),
            Status.BAD_INPUT,
            f"{name} contains NaN or infinity. Drop or impute those entries.",
        )
        for name, value in inputs.items()
        if value is not None
    ]


def positive(**inputs: Array | None) -> list[Check]:
    """Each named array is finite and above zero. ``None`` passes."""
    return [
        Check(
            ~(jnp.isfinite(value) & (value > 0)),
            Status.BAD_INPUT,
            f"{name} must be positive and finite, got {{0:g}}.",
            (jnp.where(jnp.all(jnp.isfinite(value)), jnp.min(value), jnp.sum(value)),),
        )
        for name, value in inputs.items()
        if value is not None
    ]


def mass(**inputs: Array | None) -> list[Check]:
    """Each named array of weights or counts is finite, non-negative and not all zero."""
    checks = finite(**inputs)
    for name, value in inputs.items():
        if value is not None:
            checks += [
                Check(value < 0, Status.BAD_INPUT, f"{name} has a negative entry."),
                Check(jnp.all(value == 0), Status.BAD_INPUT, f"{name} has no positive entry."),
            ]
    return checks
