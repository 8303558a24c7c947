"""The two usual studies: how often a test rejects, and how often an interval covers."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.intake import ArrayLike, float_type
from jprob.core.options import as_fraction
from jprob.core.status import Status
from jprob.simulation.rates import RateResult
from jprob.simulation.sweeps import sweep

# In float32 a p-value of 50 / 1000 is just above 0.05, and must still reject.
ROUNDING_ULPS = 4


def power(
    key: Array,
    fn: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    n_replicates: int,
    level: float = 0.05,
    confidence_level: float = 0.95,
    **options: Any,
) -> RateResult:
    r"""Estimate how often a test rejects at each point of a grid: its level or its power.

    .. math:: \text{rate} = \#\{p \le \alpha\} \,/\, \#\{\text{replicates that did not fail}\}

    A failed replicate is neither a rejection nor an acceptance. It is counted in ``n_failed`` and
    widens the interval, which holds whichever way the failures would have gone.

    Reference: Clopper and Pearson (1934), Biometrika 26, 404-413.

    Args:
        key: A random key.
        fn: ``fn(key, **point)`` draws data and returns a test's result, or p-values of any shape,
            or a pair ``(rejected, status)``, or a dict of those to compare tests on the same data.
        grid: Maps each name to its values, as in :func:`sweep`.
        n_replicates: The replicates at each point.
        level: The level :math:`\alpha` of the test. A store serves any level.
        confidence_level: That of the interval around each rate.
        options: Those of :func:`sweep`, such as ``static`` and ``store``.

    Example:
        >>> def z_test(key, shift):
        ...     return jax.scipy.stats.norm.sf(shift + jax.random.normal(key))
        >>> study = jprob.power(jax.random.key(0), z_test, {"shift": [0, 2.5]}, n_replicates=10**6)
        >>> study.rate.round(2)
        array([0.05, 0.8 ])
    """
    level = as_fraction("level", level)
    confidence_level = as_fraction("confidence_level", confidence_level)

    def pvalues(key: Array, /, **point: Any) -> Any:
        return _per_outcome(_pvalue, fn(key, **point))

    def rejects(pvalue: Any) -> Any:
        slack = 1 + ROUNDING_ULPS * float(np.finfo(np.float32).eps)
        if np.any(outside := (pvalue < 0) | (pvalue > slack)):
            raise ValueError(f"power needs p-values, but fn returned {pvalue[outside][0]:g}.")
        return pvalue <= level * (1 + ROUNDING_ULPS * float(np.finfo(pvalue.dtype).eps))

    result = sweep(key, pvalues, grid, n_replicates=n_replicates, **options)
    return RateResult.of(
        result,
        jax.tree.map(rejects, result.values),
        jax.tree.map(np.isnan, result.values),
        name="rejection rate",
        nominal=level,
        confidence_level=confidence_level,
    )


def coverage(
    key: Array,
    fn: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    n_replicates: int,
    truth: ArrayLike | Callable[..., ArrayLike] | None = None,
    confidence_level: float = 0.95,
    **options: Any,
) -> RateResult:
    r"""Estimate how often a confidence interval covers the truth at each point of a grid.

    .. math:: \text{rate} = \#\{l \le \theta \le u\} \,/\, \#\{\text{replicates that did not fail}\}

    Failures and the interval around the rate are as in :func:`power`.

    Args:
        key: A random key.
        fn: ``fn(key, **point)`` draws data and returns ``(low, high)``, or ``(low, high, truth)``,
            or for a confidence set a pair ``(covered, status)``, or a dict of those. Arrays give
            one rate per entry.
        grid: Maps each name to its values, as in :func:`sweep`.
        n_replicates: The replicates at each point.
        truth: The true value, or ``truth(**point)``, for a function that does not return it.
        confidence_level: That of the interval around each rate, not that of the intervals studied.
        options: Those of :func:`sweep`, such as ``static`` and ``store``.

    Example:
        >>> def interval(key, z):
        ...     estimate = 3 + jax.random.normal(key)
        ...     return estimate - z, estimate + z
        >>> grid = {"z": [1, 1.96]}
        >>> study = jprob.coverage(jax.random.key(0), interval, grid, truth=3, n_replicates=10**6)
        >>> study.rate.round(2)
        array([0.68, 0.95])
    """
    confidence_level = as_fraction("confidence_level", confidence_level)

    def intervals(key: Array, /, **point: Any) -> Any:
        target = truth(**point) if callable(truth) else truth
        return _per_outcome(lambda outcome: _interval(outcome, target), fn(key, **point))

    result = sweep(key, intervals, grid, n_replicates=n_replicates, **options)

    def each(formula: Callable[[Any], Any]) -> Any:
        def is_interval(node: Any) -> bool:
            return isinstance(node, dict) and isinstance(node.get("covered"), np.ndarray)

        return jax.tree.map(lambda x: formula(x["covered"]), result.values, is_leaf=is_interval)

    return RateResult.of(
        result,
        each(lambda covered: covered == 1),
        each(np.isnan),
        name="coverage",
        nominal=None,
        confidence_level=confidence_level,
    )


def _per_outcome(convert: Callable[[Any], Any], output: Any) -> Any:
    if isinstance(output, Mapping):
        return {name: convert(outcome) for name, outcome in output.items()}
    return convert(output)


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == jnp.bool


def _is_decision(outcome: Any) -> bool:
    """Whether this is a pair of a boolean and a status. A bare boolean is refused."""
    if _is_boolean(outcome):
        raise ValueError(
            "fn returned a bare boolean, in which a failure would pass for a decision, since NaN "
            "compares false. Return the p-value or the interval, or the pair (decision, status)."
        )
    return isinstance(outcome, tuple | list) and len(outcome) == 2 and _is_boolean(outcome[0])


def _unless_failed(value: Any, status: Any) -> Array:
    status = jnp.asarray(status)
    if not jnp.issubdtype(status.dtype, jnp.integer):
        raise ValueError(f"a status must be an integer such as result.status, got {status.dtype}.")
    # A vmapped result has one status for each entry of its leading axes.
    status = status.reshape(status.shape + (1,) * (jnp.ndim(value) - status.ndim))
    return jnp.where(status == Status.OK, jnp.asarray(value, float_type()), jnp.nan)


def _pvalue(outcome: Any) -> Array:
    if hasattr(outcome, "pvalue"):
        return _unless_failed(outcome.pvalue, getattr(outcome, "status", 0))
    if _is_decision(outcome):
        return _unless_failed(jnp.logical_not(outcome[0]), outcome[1])
    # A tuple could be (statistic, pvalue), and an integer a decision.
    is_array = isinstance(outcome, Array | np.ndarray | np.floating | float)
    if not is_array or not jnp.issubdtype(jnp.result_type(outcome), jnp.floating):
        raise ValueError(
            "fn must return a test's result, a float array of p-values, (rejected, status) or a "
            f"dict of those, got {getattr(outcome, 'dtype', type(outcome).__name__)}."
        )
    return jnp.asarray(outcome, float_type())


def _interval(outcome: Any, truth: Any) -> dict[str, Array]:
    if _is_decision(outcome):
        return {"covered": _unless_failed(*outcome)}
    if not isinstance(outcome, tuple | list) or len(outcome) != (3 if truth is None else 2):
        raise ValueError(
            "fn must return (low, high) with truth= given, or (low, high, truth) without it, or "
            "(covered, status), or a dict of those."
        )
    parts = [jnp.asarray(part, float_type()) for part in [*outcome, truth][:3]]
    if len({part.shape for part in parts} - {()}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ValueError(f"low, high and truth must be scalars or of one shape, got {shapes}.")
    low, high, target = jnp.broadcast_arrays(*parts)
    failed = jnp.isnan(low) | jnp.isnan(high) | jnp.isnan(target)
    covered = jnp.where(failed, jnp.nan, (low <= target) & (target <= high)).astype(low.dtype)
    return {"covered": covered, "low": low, "high": high}
