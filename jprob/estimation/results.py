"""What a fit returns, and everything that follows from it without the data."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.factorisations import invert_upper
from jprob.core.kernel import kernel
from jprob.core.options import as_choice, as_count, as_fraction, as_key
from jprob.core.pytrees import PyTree, component_names, flatten
from jprob.core.quantiles import f_log_tail
from jprob.core.results import Result, static_field
from jprob.core.status import Check, Status
from jprob.estimation import calibration
from jprob.estimation.ellipsoid import (
    ConfidenceSet,
    covariance_root,
    enough_clusters,
    require_single,
)
from jprob.estimation.estimates import (
    Estimate,
    as_target,
    inherited,
    interval,
    linearised,
    standard_errors,
)
from jprob.estimation.meat import Meat
from jprob.estimation.selection import Null, as_null
from jprob.estimation.summary import Summary, table

SET_METHODS = ("calibrated", "conservative", "wald", "bootstrap")


class ParameterTest(Result):
    """A test of restrictions on the parameters.

    Attributes:
        statistic: The Wald, score or likelihood-ratio statistic.
        pvalue: The probability of a larger one under the null hypothesis.
        n_restrictions: How many restrictions were tested.
    """

    statistic: Array
    pvalue: Array
    n_restrictions: int = static_field()


class FitResult(Result):
    """An estimate and its uncertainty.

    Attributes:
        params: The estimate, a pytree like the initial parameters.
        stderr: Its standard errors, in the same pytree.
        covariance: The ``(d, d)`` covariance of the flattened estimate, ordered as ``names``.
        effective_dimension: ``tr(A⁻¹ Σ g_i g_i')``, which is about d for a correct likelihood.
        loss: The minimised weighted sum of the losses, plus the penalty.
        n_observations: The number of examples, or the sum of the frequency weights.
        n_iter: The number of steps taken.
        df: The degrees of freedom of t intervals, or ``None`` for normal ones.
        root: Upper triangular; ``root @ root.T`` is the inverse Hessian A⁻¹ of the summed loss.
        covariance_type: The ``covariance`` option of the fit.
    """

    params: PyTree
    stderr: PyTree
    covariance: Array
    effective_dimension: Array
    loss: Array
    n_observations: Array
    n_iter: Array
    df: Array | None
    root: Array = dataclasses.field(repr=False)
    meat: Meat = dataclasses.field(repr=False)
    covariance_type: str = static_field()
    labels: tuple[str, ...] | None = static_field(repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each flattened component, from the pytree or from a DataFrame's columns."""
        batch_axes = np.ndim(self.status)
        return self.labels or component_names(
            jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[batch_axes:], a.dtype), self.params)
        )

    def confidence_interval(
        self, confidence_level: float = 0.95, *, function: Callable[[PyTree], PyTree] | None = None
    ) -> tuple[PyTree, PyTree]:
        """The lower and upper ends for each parameter, or each output of ``function(params)``."""
        if function is not None:
            return self.delta_method(function).confidence_interval(confidence_level)
        return interval(self.params, self.stderr, self.df, confidence_level)

    def delta_method(self, function: Callable[[PyTree], PyTree]) -> Estimate:
        """``function(params)`` with the covariance J V J', where J is its Jacobian."""
        return _delta_method(self, as_target(function, require_single(self).params))

    def confidence_set(
        self,
        confidence_level: float = 0.95,
        *,
        method: str = "calibrated",
        key: Array | None = None,
        n_resamples: int = 9999,
    ) -> ConfidenceSet:
        r"""A joint set for all parameters.

        .. math:: \{\theta : (\theta - \hat\theta)^\top A (\theta - \hat\theta) \le r^2\}

        The shape is that of Liu and Harchaoui's "Confidence sets under generalized
        self-concordance". Coverage is asymptotic, with a small-sample correction by default.

        Args:
            confidence_level: The nominal coverage.
            method: "calibrated" matches r² to three cumulants and allows for their noise;
                "conservative" uses a concentration bound; "bootstrap" draws normal multipliers of
                the scores; "wald" is the textbook set, with the inverse covariance in place of A.
            key: The random key of the bootstrap.
            n_resamples: The number of bootstrap draws.
        """
        level = as_fraction("confidence_level", confidence_level)
        method = as_choice("method", method, SET_METHODS)
        if (key is None) == (method == "bootstrap"):
            raise ValueError('key= and method="bootstrap" must be given together.')
        needed = round(1 / (1 - level)) - 1 if method == "bootstrap" else 1
        return _confidence_set(
            require_single(self),
            math.log1p(-level),
            None if key is None else as_key(key),
            method=method,
            n_resamples=as_count("n_resamples", n_resamples, minimum=max(needed, 1)),
        )

    def wald_test(self, null: Null | Callable[[PyTree], PyTree]) -> ParameterTest:
        """Test restrictions r(θ) = 0 by the statistic r'(J V J')⁻¹r.

        The p-value is Hotelling's, with degrees of freedom estimated from the scores' kurtosis,
        because the chi-square law ignores the noise in a sandwich V and rejects too often.

        Args:
            null: Values for some components, as in ``{"w[1]": 0.0}``, or the function r.
        """
        if callable(null):
            return _wald_test(self, as_target(null, require_single(self).params))
        positions, values = as_null(null, require_single(self).names)
        return _wald_test(self, jax.tree_util.Partial(_departure, np.array(positions), values))

    def summary(self, confidence_level: float = 0.95) -> Summary:
        """A table of the estimates, errors, tests against zero and intervals, as text."""
        low, high = require_single(self).confidence_interval(confidence_level)
        percent = f"{100 * confidence_level:g}%"
        headings = ["estimate", "stderr", "z" if self.df is None else "t", "p"]
        headings += [f"{percent} low", f"{percent} high"]
        title = (
            f"{self.n_observations:.10g} observations, {self.covariance_type} covariance, "
            f"effective dimension {self.effective_dimension:.4g}, {Status(int(self.status)).name}"
        )
        values = np.asarray(_summary_columns(self, low, high), float)
        values[3] = np.exp(values[3])
        return table(title, self.names, dict(zip(headings, values, strict=True)))


@kernel("delta_method")
def _delta_method(fit: FitResult, function: Callable) -> tuple[Estimate, list[Check]]:
    value, jacobian, check = linearised(function, fit.params)
    # Through the factor, since J V J' cancels badly when the columns are nearly collinear.
    factor = jacobian @ fit.root
    covariance = factor @ fit.meat.omega @ factor.T
    stderr = standard_errors(covariance, value)
    estimate = Estimate(value=value, stderr=stderr, covariance=covariance, df=fit.df)
    return estimate, [check, *inherited(fit.status, fit.root)]


@kernel("confidence_set", static=("method", "n_resamples"))
def _confidence_set(
    fit: FitResult, log_tail: Any, key: Array | None, *, method: str, n_resamples: int
) -> tuple[ConfidenceSet, list[Check]]:
    root, problems = fit.root, inherited(fit.status, fit.root)
    if method == "wald":
        root, full_rank = covariance_root(root, fit.meat.omega)
        problems += [full_rank, enough_clusters(fit.covariance_type, fit.meat, len(root))]
        squared = calibration.wald_quantile(len(root), fit.df, log_tail)
    elif key is not None:
        squared = calibration.bootstrap_quantile(key, fit.meat, log_tail, n_resamples)
    elif method == "conservative":
        squared = calibration.conservative_quantile(fit.meat, log_tail)
    else:
        squared = calibration.calibrated_quantile(fit.meat, log_tail)
    return ConfidenceSet(
        center=fit.params,
        radius=jnp.sqrt(jnp.maximum(squared, 0)),
        root=root,
        confidence_level=-jnp.expm1(log_tail),
        labels=fit.labels,
    ), problems


@kernel("wald_test")
def _wald_test(fit: FitResult, restriction: Callable) -> tuple[ParameterTest, list[Check]]:
    value, jacobian, check = linearised(restriction, fit.params)
    q, d = jacobian.shape
    if q > d:
        raise ValueError(f"null has {q} restrictions on {d} parameters, so some are redundant.")
    root, full_rank = covariance_root(jacobian @ fit.root, fit.meat.omega)
    statistic = jnp.sum((invert_upper(root) @ flatten(value)) ** 2)
    if fit.covariance_type == "model":
        log_tail = f_log_tail(statistic / q, q, fit.meat.df)
    else:
        df = jnp.maximum(calibration.wishart_df(fit.meat, q), q)
        log_tail = f_log_tail(statistic / q * (df - q + 1) / df, q, df - q + 1)
    test = ParameterTest(statistic=statistic, pvalue=jnp.exp(log_tail), n_restrictions=q)
    return test, [
        check,
        *inherited(fit.status, fit.root),
        full_rank,
        enough_clusters(fit.covariance_type, fit.meat, q),
    ]


def _departure(positions: Array, values: list[Array], params: PyTree) -> Array:
    return flatten(params)[positions] - flatten(values)


@jax.jit
def _summary_columns(fit: FitResult, low: PyTree, high: PyTree) -> Array:
    estimate, stderr = flatten(fit.params), flatten(fit.stderr)
    z = estimate / stderr
    if fit.df is None:
        log_pvalue = jnp.log(2) + jax.scipy.special.log_ndtr(-jnp.abs(z))
    else:
        log_pvalue = f_log_tail(z**2, 1, fit.df)
    return jnp.stack([estimate, stderr, z, log_pvalue, flatten(low), flatten(high)])
