"""Losses of linear models, each called as ``loss(params, (x, y))`` on one example.

There is no hidden intercept: give ``x`` a column of ones. A response outside a loss's domain has
loss NaN, which :func:`jprob.fit` reports as bad input.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.intake import ArrayLike
from jprob.core.pytrees import self_contained

__all__ = ["huber", "logistic", "poisson", "softmax", "squared_error"]

Example = tuple[ArrayLike, ArrayLike]


@self_contained
def squared_error(params: ArrayLike, example: Example) -> Array:
    r"""Half the squared residual, the loss of least squares.

    .. math:: \tfrac12 (y - x^\top \theta)^2

    Args:
        params: The coefficients, shape ``(d,)``.
        example: The predictors ``x``, shape ``(d,)``, and the response ``y``.

    Example:
        >>> float(jprob.losses.squared_error([1.0, 2.0], ([1.0, 1.0], 5.0)))
        2.0
    """
    prediction, y = _prediction_and_response(params, example)
    return (y - prediction) ** 2 / 2


@self_contained
def logistic(params: ArrayLike, example: Example) -> Array:
    r"""The negative log-likelihood of logistic regression.

    .. math:: \log(1 + e^{x^\top \theta}) - y\, x^\top \theta

    Args:
        params: The coefficients, shape ``(d,)``.
        example: The predictors ``x``, shape ``(d,)``, and ``y``: 0, 1 or a proportion.

    Example:
        >>> round(float(jprob.losses.logistic([0.0], ([3.0], 1))), 4)
        0.6931
    """
    logit, y = _prediction_and_response(params, example)
    # Either branch is exact, so derivatives are right at 0; neither cancels for a confident logit.
    positive = logit > 0
    value = jnp.log1p(jnp.exp(jnp.where(positive, -logit, logit))) + (positive - y) * logit
    return _nan_unless((y >= 0) & (y <= 1), value)


@self_contained
def poisson(params: ArrayLike, example: Example) -> Array:
    r"""The negative log-likelihood of Poisson regression, without the constant :math:`\log y!`.

    .. math:: e^{x^\top \theta} - y\, x^\top \theta

    Args:
        params: The coefficients, shape ``(d,)``.
        example: The predictors ``x``, shape ``(d,)``, and ``y``, which is not negative.

    Example:
        >>> float(jprob.losses.poisson([0.0], ([3.0], 4)))
        1.0
    """
    log_mean, y = _prediction_and_response(params, example)
    return _nan_unless(y >= 0, jnp.exp(log_mean) - y * log_mean)


@self_contained
def softmax(params: ArrayLike, example: Example) -> Array:
    r"""The negative log-likelihood of multinomial logistic regression with k classes.

    Class 0 is the reference and has logit 0, which identifies the other coefficients:

    .. math:: \log \sum_{c=0}^{k-1} e^{\eta_c} - \eta_y, \qquad \eta = (0, x^\top \Theta)

    Args:
        params: The coefficients of classes 1 to k - 1, shape ``(d, k - 1)``.
        example: The predictors ``x``, shape ``(d,)``, and the class ``y``, from 0 to k - 1.

    Example:
        >>> round(float(jprob.losses.softmax(np.zeros((1, 2)), ([3.0], 2))), 4)
        1.0986
    """
    params, x, y = _unpacked(params, example)
    if params.ndim != 2 or len(params) != len(x):
        raise ValueError(
            f"softmax needs params of shape ({len(x)}, classes - 1) for {len(x)} columns of x, "
            f"got {params.shape}."
        )
    logits = jnp.pad(jnp.matmul(x, params, precision="highest"), (1, 0))
    observed = jnp.arange(len(logits)) == y
    value = jax.nn.logsumexp(logits - jnp.sum(jnp.where(observed, logits, 0)))
    return _nan_unless(jnp.any(observed), value)


@self_contained
def huber(params: ArrayLike, example: Example, delta: ArrayLike = 1.345) -> Array:
    r"""Huber's (1964) robust loss: quadratic in a small residual r and linear in a large one.

    .. math:: \tfrac12 r^2 \text{ if } |r| \le \delta, \text{ else } \delta (|r| - \delta / 2)

    Args:
        params: The coefficients, shape ``(d,)``.
        example: The predictors ``x``, shape ``(d,)``, and the response ``y``.
        delta: The threshold, in the units of ``y``; set it with ``functools.partial``. The default
            is 95% efficient for Gaussian noise of deviation 1.

    Example:
        >>> float(jprob.losses.huber([0.0], ([1.0], 5.0), delta=2.0))
        8.0
    """
    prediction, y = _prediction_and_response(params, example)
    residual = y - prediction
    clipped = jnp.where(jnp.abs(residual) <= delta, residual, delta * jnp.sign(residual))
    return _nan_unless(jnp.greater(delta, 0), clipped * (residual - clipped / 2))


def _unpacked(params: ArrayLike, example: Example) -> tuple[Array, Array, Array]:
    if not isinstance(example, tuple | list) or len(example) != 2:
        raise ValueError("the built-in losses need data as a pair (x, y).")
    if isinstance(params, dict):
        raise ValueError("the built-in losses need params as one array of coefficients.")
    x, y = (jnp.asarray(part, float) for part in example)
    if x.ndim > 1 or y.size != 1:
        raise ValueError(
            f"one example must be a vector x and a single y, got shapes {x.shape} and {y.shape}."
        )
    return jnp.asarray(params, float), x.reshape(-1), y.reshape(())


def _prediction_and_response(params: ArrayLike, example: Example) -> tuple[Array, Array]:
    params, x, y = _unpacked(params, example)
    if params.ndim > 1 or params.size != len(x):
        raise ValueError(
            f"params must have shape ({len(x)},), one per column of x, got {params.shape}."
        )
    if len(x) == 1:  # Under vmap, a product fuses with its neighbours and a dot does not.
        return x[0] * params.reshape(()), y
    return jnp.dot(x, params.reshape(-1), precision="highest"), y


def _nan_unless(valid: Array, value: Array) -> Array:
    # A product, so that the gradient is NaN too.
    return value * jnp.where(valid, 1, jnp.nan)
