import jax
import jax.numpy as jnp
import numpy as np

import jprob
from tests.contract.case import Case, changing, reordered, rescaled

START = np.zeros(2)


def regression(rng):
    x = rng.normal(size=(20, 2))
    return x, np.exp(0.3 * x[:, 0] + 0.5 * rng.normal(size=20))


def fit(x, y):
    result = jprob.fit(jprob.losses.poisson, START, (x, y))
    return jnp.concatenate([result.params, result.stderr])


def infer(x, y):
    return jprob.infer(jprob.losses.poisson, START, (x, y), covariance="hc0", tol=100).stderr


def fit_matrix_free(x, y):
    return jprob.fit_matrix_free(jax.random.key(0), jprob.losses.poisson, START, (x, y)).params


def pvalue_of(test):
    return lambda x, y: test(jprob.losses.poisson, START, (x, y), null={0: 0.2, 1: 0}).pvalue


def certificate(x, y):
    return jprob.existence_certificate(jprob.losses.poisson, START, (x, y)).rho


def constant(x, y):
    return jprob.self_concordance_constant(jprob.losses.poisson, x)


ORDER = {"order": reordered(0, 1)}
DOMAIN = {"domain": changing([1], np.negative)}
CASES = [
    Case("fit", fit, regression, invariances=ORDER, bad_inputs=DOMAIN),
    Case("infer", infer, regression, 1, ORDER, DOMAIN),
    Case("fit_matrix_free", fit_matrix_free, regression, 1, ORDER, DOMAIN),
    Case("score_test", pvalue_of(jprob.score_test), regression, 1, ORDER, DOMAIN),
    Case(
        "likelihood_ratio_test",
        pvalue_of(jprob.likelihood_ratio_test),
        regression,
        1,
        ORDER,
        DOMAIN,
    ),
    Case("existence_certificate", certificate, regression, 1, {"units": rescaled(0)}, DOMAIN),
    Case("self_concordance_constant", constant, regression, 1, ORDER),
]
