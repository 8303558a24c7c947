"""Estimates with standard errors, and the intervals that follow from them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.functions import as_function
from jprob.core.options import as_fraction
from jprob.core.pytrees import PyTree, component_names, flatten, unflatten
from jprob.core.quantiles import t_upper_quantile
from jprob.core.results import Result
from jprob.core.status import Check, Status


class Estimate(Result):
    """A function of the parameters at the estimate, with its errors by the delta method.

    Attributes:
        value: The function's value, a pytree.
        stderr: Its standard errors, shaped like ``value``.
        covariance: The covariance matrix of the flattened value.
        df: The degrees of freedom of t intervals, or ``None`` for normal ones.
    """

    value: PyTree
    stderr: PyTree
    covariance: Array
    df: Array | None

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each row of ``covariance``."""
        return component_names(self.value, "value")

    def confidence_interval(self, confidence_level: float = 0.95) -> tuple[PyTree, PyTree]:
        """The lower and the upper ends, each shaped like ``value``."""
        return interval(self.value, self.stderr, self.df, confidence_level)


def interval(
    value: PyTree, stderr: PyTree, df: Array | None, confidence_level: float
) -> tuple[PyTree, PyTree]:
    """``value ∓ quantile × stderr``, also for a batch of results."""
    return _interval(value, stderr, df, (1 - as_fraction("confidence_level", confidence_level)) / 2)


@jax.jit
def _interval(value: PyTree, stderr: PyTree, df: Array | None, tail: Array) -> tuple[Any, Any]:
    quantile = -jax.scipy.special.ndtri(tail) if df is None else t_upper_quantile(jnp.log(tail), df)

    def end(sign: int, centre: Array, spread: Array) -> Array:
        return centre + sign * (spread.T * quantile.T).T  # Batch axes lead, so align from the left.

    low, high = (jax.tree.map(functools.partial(end, sign), value, stderr) for sign in (-1, 1))
    return low, high


def as_target(function: Callable[[PyTree], PyTree], params: PyTree) -> Any:
    """A user's function of the parameters, as a kernel argument that returns float arrays."""
    if not callable(function):
        raise ValueError(f"function must be callable, got a {type(function).__name__}.")

    def as_floats(params: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), function(params))

    return as_function("function", as_floats, params, source=function)


def linearised(function: Callable[[PyTree], PyTree], params: PyTree) -> tuple[PyTree, Array, Check]:
    """The function's value, its Jacobian between the flattened trees, and their check."""
    value = function(params)
    jacobian = jax.jacrev(lambda theta: flatten(function(unflatten(theta, params))))(
        flatten(params)
    )
    sound = jnp.all(jnp.isfinite(flatten((value, jacobian)))) | jnp.isnan(flatten(params)).any()
    message = "function or its derivative is NaN or infinite at the estimate."
    return value, jacobian, Check(~sound, Status.BAD_INPUT, message)


def standard_errors(covariance: Array, like: PyTree) -> PyTree:
    """The roots of the diagonal, shaped like ``like``; a zero has a finite derivative."""
    variance = jnp.diag(covariance)
    vanishes = variance <= 0
    return unflatten(jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, variance))), like)


def inherited(status: Array, values: Array) -> list[Check]:
    """Pass on the status of a result whose numbers were voided."""
    void = jnp.isnan(values).any()
    return [
        Check(void & (status == code), code, f"the fit had failed with status {code.name}.")
        for code in Status
        if code != Status.OK
    ]
