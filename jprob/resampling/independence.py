"""The permutation test of independence."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.functions import as_function
from jprob.core.intake import ArrayLike, as_array, as_paired
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.options import as_choice, as_count, as_key
from jprob.core.status import Check, Status
from jprob.core.stopping import as_stopping
from jprob.core.units import standardised
from jprob.dependence.dense import DENSE_MATRICES
from jprob.dependence.gram import Gram, gaussian_gram
from jprob.dependence.variable import as_variable
from jprob.resampling.dependence_statistics import (
    covariance_statistics,
    etic_statistics,
    function_statistics,
)
from jprob.resampling.engine import (
    DEFAULT_RESAMPLES,
    PermutationTestResult,
    Statistics,
    permutation_test,
)

# Multiples of the median. Those of "auto" had the most power per second in the calibration study.
DEFAULT_SCALES = {"auto": (0.25, 4.0), "hsic": (0.25, 1.0, 4.0), "etic": (0.25, 1.0, 4.0)}
# ETIC is then right to about 0.5%, far within its spread over permutations.
ETIC_TOL = 5e-3
# n × n matrices held per scale.
MATRICES_PER_SCALE = 6


def independence_test(
    key: Array,
    x: ArrayLike,
    y: ArrayLike,
    *,
    statistic: str | Callable[[Array, Array], Any] = "auto",
    scales: ArrayLike | None = None,
    n_resamples: int = DEFAULT_RESAMPLES,
) -> PermutationTestResult:
    r"""Test whether two variables are independent, by permuting the rows of ``y``.

    .. math:: p = \frac{1 + \#\{b : T_b \ge T\}}{1 + B}

    The level is exact at any sample size if the pairs are independent draws. Values within
    rounding of the observed one count as ties. Several scales are pooled by standardising each
    statistic over the data and its resamples and taking the largest, which keeps the level.

    Args:
        key: A random key.
        x: One variable, shape ``(n,)`` or ``(n, d)``.
        y: The other, with one row per row of ``x``.
        statistic: "auto", which pools HSIC at a narrow and a wide scale; "etic", "hsic" or "dcov";
            or a JAX function of ``(n, d)`` arrays ``x`` and ``y`` that is large under dependence.
            If it returns a vector, the entries are pooled.
        scales: Multiples of each variable's median non-zero squared distance: one number for a
            plain test, several to pool, or rows of (multiple for x, multiple for y). "etic" and
            "hsic" default to 1/4, 1 and 4.
        n_resamples: The number of permutations, B.

    Example:
        >>> x = np.linspace(-1, 1, 30)
        >>> result = jprob.independence_test(jax.random.key(0), x, x**2)
        >>> round(float(result.pvalue), 3)
        0.001
    """
    key, named = as_key(key), not callable(statistic)
    name = as_choice("statistic", statistic, ("auto", "etic", "hsic", "dcov")) if named else None
    x, y = as_paired(x, y, centre=(named, named))
    scales = _as_scales(scales, name)
    if named:
        n_matrices = MATRICES_PER_SCALE * (1 if scales is None else len(scales))
        n_matrices += DENSE_MATRICES if name == "etic" else 0
        require_fit("independence_test", n_matrices * len(x) ** 2, "Use fewer pairs")
    function = None if named else as_function("statistic", statistic, x, y)
    n_resamples = as_count("n_resamples", n_resamples)
    return _independence_test(key, x, y, scales, function, name=name, n_resamples=n_resamples)


@kernel("independence_test", static=["name", "n_resamples"])
def _independence_test(
    key: Array,
    x: Array,
    y: Array,
    scales: Array | None,
    function: Any,
    *,
    name: str | None,
    n_resamples: int,
) -> tuple[PermutationTestResult, list[Check]]:
    undefined = None
    if name is None:
        statistics = function_statistics(function, x, y)
    elif scales is None:
        statistics = _distance_statistics(x, y)
    elif name == "etic":
        statistics = _etic_statistics(x, y, _per_variable(scales))
        undefined = Check(
            True,
            Status.NOT_CONVERGED,
            "ETIC did not converge on the data or on a resample. Use larger scales, set "
            'jax_enable_x64, or use statistic="hsic", which outliers do not trouble.',
        )
    else:
        statistics = _hsic_statistics(x, y, _per_variable(scales))
    result, failures = permutation_test(key, statistics, len(x), n_resamples, undefined=undefined)
    return result, checks.finite(x=x, y=y) + checks.positive(scales=scales) + failures


def _distance_statistics(x: Array, y: Array) -> Statistics:
    (x, x_unit), (y, y_unit) = standardised(x), standardised(y)
    plain = covariance_statistics([(Gram(x), Gram(y))])

    def in_units(orders: Array) -> tuple[Array, Array]:
        values, errors = plain.evaluate(orders)
        return values * x_unit * y_unit, errors * x_unit * y_unit

    return plain._replace(evaluate=in_units)


def _hsic_statistics(x: Array, y: Array, scales: Array) -> Statistics:
    (x, x_median), (y, y_median) = gaussian_gram(x, None), gaussian_gram(y, None)
    return covariance_statistics(
        [(Gram(x, for_x * x_median), Gram(y, for_y * y_median)) for for_x, for_y in scales]
    )


def _etic_statistics(x: Array, y: Array, scales: Array) -> Statistics:
    x, y, scales = jax.lax.stop_gradient((x, y, scales))
    x_variable, y_variable = (as_variable(z, None, None, jnp.ones(())) for z in (x, y))
    stopping = jax.tree.map(jnp.asarray, as_stopping(ETIC_TOL))
    return etic_statistics(x_variable, y_variable, scales, stopping)


def _per_variable(scales: Array) -> Array:
    return jnp.broadcast_to(scales, (len(scales), 2))


def _as_scales(scales: ArrayLike | None, name: str | None) -> Array | None:
    """An array with one row per scale, and one column or one for each variable."""
    if name not in DEFAULT_SCALES:
        if scales is not None:
            raise ValueError('independence_test: only "auto", "etic" and "hsic" take scales.')
        return None
    scales = as_array("scales", DEFAULT_SCALES[name] if scales is None else scales)
    if scales.ndim > 1 and scales.shape[1:] != (2,):
        raise ValueError(f"scales must have shape (), (k,) or (k, 2), got {scales.shape}.")
    return scales if scales.ndim == 2 else scales.reshape(-1, 1)
