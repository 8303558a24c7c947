"""Data for which three regression models are wrong, what their fits tend to, and those fits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy import optimize, special

import jprob

FAMILIES = {"squared_error": "least squares", "logistic": "logistic", "poisson": "Poisson"}
CORRELATION = 0.9


def true_logit(x1: Any, x2: Any) -> Any:
    return x1 - 0.5 * x2 + 0.7 * (x1**2 - 1)


def draw(key: Array, family: str, n: int, d: int) -> tuple[Array, Array]:
    """Noise that grows with a predictor, a logit that is not linear, or overdispersed counts."""
    x_key, noise_key = jax.random.split(key)
    x = jax.random.normal(x_key, (n, d)).at[:, 0].set(1)
    x1, x2 = x[:, 1], x[:, 2]
    eta = 0.5 + 0.5 * x1 - 0.3 * x2
    if family == "squared_error":
        return x, eta + jnp.sqrt(0.25 + x1**2) * jax.random.normal(noise_key, (n,))
    if family == "logistic":
        return x, jax.random.logistic(noise_key, (n,)) < true_logit(x1, x2)
    # A geometric count has mean m and variance m + m².
    return x, jax.random.geometric(noise_key, jax.nn.sigmoid(-eta)) - 1


def target(family: str, d: int) -> np.ndarray:
    """The minimiser of the expected loss; for the logistic model, by quadrature."""
    leading = np.array([0.5, 0.5, -0.3])
    if family == "logistic":
        nodes, weights = np.polynomial.hermite_e.hermegauss(80)
        x1, x2 = (axis.ravel() for axis in np.meshgrid(nodes, nodes))
        x, mass = np.column_stack([np.ones_like(x1), x1, x2]), np.outer(weights, weights).ravel()
        p = special.expit(true_logit(x1, x2))
        leading = optimize.root(lambda t: mass * (special.expit(x @ t) - p) @ x, np.zeros(3)).x
    return np.pad(leading, (0, d - 3))


def fit_wrong_model(
    key: Array, family: str, d: int, n: Array, most_rows: int
) -> tuple[jprob.FitResult, NDArray]:
    """A fit to n rows of correlated predictors, and the minimiser of its expected loss."""
    mixing, index = np.eye(d), np.arange(d - 1)
    mixing[1:, 1:] = np.linalg.cholesky(CORRELATION ** np.abs(index - index[:, None])).T
    x, y = draw(key, family, most_rows, d)
    # Weights of zero cut the sample short, so that one compilation serves every size.
    kept = jnp.arange(most_rows) < n
    loss = getattr(jprob.losses, family)
    fit = jprob.fit(loss, np.zeros(d), (x @ mixing, y), frequency_weights=kept)
    return fit, np.linalg.solve(mixing, target(family, d))
