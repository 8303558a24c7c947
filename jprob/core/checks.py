"""Checks on the values of inputs. They run inside kernels, so they also cover traced calls."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.reductions import anywhere
from jprob.core.status import Check, Status


def finite(**inputs: Any) -> list[Check]:
    """Each named array or pytree has no NaN or infinity. ``None`` passes."""
    return [
        _not_finite(name, [anywhere(~jnp.isfinite(leaf)) for leaf in _floats(value)])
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
    checks = []
    for name, value in inputs.items():
        if value is not None:
            not_finite, negative, non_zero = anywhere(~jnp.isfinite(value), value < 0, value != 0)
            checks += [
                _not_finite(name, not_finite),
                Check(negative, Status.BAD_INPUT, f"{name} has a negative entry."),
                Check(~non_zero, Status.BAD_INPUT, f"{name} has no positive entry."),
            ]
    return checks


def map_checked(
    function: Callable[[Any], tuple[Any, list[Check]]], items: Any
) -> tuple[Any, list[Check]]:
    """``lax.map`` for a function that returns checks too; each reports its first failing item."""
    described: list[Check] = []

    def arrays_only(item: Any) -> tuple[Any, list[Any]]:
        output, described[:] = function(item)
        return output, [(jnp.any(jnp.asarray(c.failed)), c.details) for c in described]

    outputs, outcomes = jax.lax.map(arrays_only, items)
    return outputs, [
        dataclasses.replace(c, failed=failed, details=tuple(d[jnp.argmax(failed)] for d in details))
        for c, (failed, details) in zip(described, outcomes, strict=True)
    ]


def _floats(tree: Any) -> list[Any]:
    """An integer's mask is a constant, and XLA takes seconds to fold a long one's reduction."""
    leaves = jax.tree.leaves(tree)
    return [leaf for leaf in leaves if jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)]


def _not_finite(name: str, failed: Any) -> Check:
    message = f"{name} contains NaN or infinity. Drop or impute those entries."
    return Check(jnp.array(failed, bool), Status.BAD_INPUT, message)


def in_range(value: Array) -> Check:
    """An output that carries the data's units has not overflowed."""
    message = "the value is outside the range of the working precision. Change the data's units."
    return Check(~jnp.isfinite(value), Status.LOW_PRECISION, message)
