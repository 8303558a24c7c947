"""One small data set, so that tests share compiled programs, and losses as users write them."""

import jax.numpy as jnp
import numpy as np
from scipy.special import expit

N, D = 60, 3
START = np.zeros(D)


def predictors(seed=0):
    return np.column_stack([np.ones(N), np.random.default_rng(seed).normal(size=(N, D - 1))])


def sample(family, seed=0):
    """Data for which the family's variance, or its mean, is wrong."""
    x, rng = predictors(seed), np.random.default_rng(seed + 1000)
    eta = x @ [0.3, 0.8, -0.4]
    if family == "logistic":
        return x, 1.0 * (rng.random(N) < expit(eta + 0.5 * (x[:, 1] ** 2 - 1)))
    if family == "poisson":
        return x, 1.0 * rng.poisson(np.exp(eta) * rng.exponential(size=N))
    return x, eta + rng.normal(size=N) * np.sqrt(0.25 + x[:, 1] ** 2)


def naive_logistic(params, example):
    """Its gradient rounds to zero past a logit of 17, and its Hessian is wrong past 44."""
    x, y = example
    return jnp.log1p(jnp.exp(x @ params)) - y * (x @ params)


def glm_hc3(x, residuals, curvatures):
    """The textbook HC3 covariance, from the hat matrix."""
    bread = np.linalg.inv(x.T * curvatures @ x)
    leverage = curvatures * np.diag(x @ bread @ x.T)
    return bread @ (x.T * (residuals / (1 - leverage)) ** 2 @ x) @ bread


def assert_covariance(got, want, tolerance=2e-3):
    units = np.sqrt(np.outer(np.diag(want), np.diag(want)))
    np.testing.assert_allclose(got / units, want / units, atol=tolerance)


def assert_fit(result, params, covariance, tolerance=2e-3):
    errors = (np.asarray(result.params) - params) / np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(errors, 0, atol=tolerance)
    assert_covariance(result.covariance, covariance, tolerance)
