import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm

import jprob
from jprob import losses
from tests.estimation.models import assert_covariance, glm_hc3

KEY = jax.random.key(0)


def test_ten_thousand_means_need_no_square_matrix(rng):
    d, size = 10_000, 4
    y = rng.normal(size=(size, d)) * rng.uniform(0.5, 2, d)
    data = np.tile(np.arange(d), size), y.ravel()

    def run(data):
        return jprob.fit_matrix_free(
            KEY,
            lambda means, example: (example[1] - means[example[0]]) ** 2 / 2,
            np.zeros(d),
            data,
            function=lambda means: jnp.stack([means[7], means[7] - means[9]]),
            covariance="hc0",
            n_probes=8,
        )

    with jprob.memory_budget(2**26):
        compiled = jax.jit(run).lower(data).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < d * d  # A quarter of such a matrix.
    result, variances = compiled(data), y.var(axis=0)
    np.testing.assert_allclose(result.params, y.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(result.stderr**2, np.cumsum(variances[[7, 9]]) / size, 1e-3)
    np.testing.assert_allclose(result.effective_dimension, variances.sum(), 5e-3)


def test_a_logistic_model_in_odd_units_matches_the_dense_answer_or_has_no_solution(rng):
    n, d = 400, 40
    x = rng.normal(size=(n, d)) + 0.5 * rng.normal(size=(n, 1))
    y = 1.0 * (rng.logistic(size=n) < x[:, 0])
    x *= np.geomspace(1e-3, 1e3, d)

    def run(x, y):
        return jprob.fit_matrix_free(
            KEY, losses.logistic, np.zeros(d), (x, y), function=lambda p: p[:3]
        )

    result, peer = run(x, y), sm.GLM(y, x, sm.families.Binomial()).fit()
    curvatures = peer.mu * (1 - peer.mu)
    np.testing.assert_allclose((result.params - peer.params) / peer.bse, 0, atol=1e-2)
    assert_covariance(result.covariance, glm_hc3(x, y - peer.mu, curvatures)[:3, :3], 0.04)
    exact = np.sum((y - peer.mu) ** 2 * np.diag(x @ peer.cov_params() @ x.T))
    assert (
        abs(result.effective_dimension - exact)
        < 4 * result.effective_dimension_stderr
        < 0.1 * exact
    )
    with pytest.raises(jprob.NumericalError, match="not identified"):
        run(np.column_stack([x[:, :-1], x[:, 3]]), y)
    with pytest.raises(jprob.NumericalError, match="keeps falling"):
        run(x, 1.0 * (x[:, 0] > 0))
    x[:, 5], y[:4] = np.arange(n) < 4, 1
    with pytest.raises(jprob.NumericalError, match=r"keeps falling along params\[5\]"):
        run(x, y)
