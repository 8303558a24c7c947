import jax
import jax.numpy as jnp
import numpy as np

import jprob
from tests.contract.case import (
    NOT_NEGATIVE,
    OUTLIERS,
    UNIT_RANGE,
    Case,
    changing,
    in_units,
    reordered,
    rescaled,
    within,
)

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
NO_ANSWER = ("first is constant", "one point", "far from the origin")
SHARED = {
    "bad_inputs": {"domain": changing([1], np.negative)},
    "samples": (0, 1),
    # Equal columns are not identified; at 16384 their variance inflation factor is over 1e8.
    "may_refuse": NO_ANSWER,
    "kinks": ("last is constant",),  # An exact fit.
}
FIRST_ORDER = {"order": 1, "invariances": ORDER, **SHARED}
# A row of 1000s has a leverage within about 1e-5 of 1, and a mean of exp(200) under the null.
FAR_ROW = {"may_refuse": (*NO_ANSWER, "outlier in the first")}
# A count of 1000 also leaves the scores' covariance singular to float32.
FAR_ROW_OR_COUNT = {"may_refuse": (*NO_ANSWER, *OUTLIERS)}
CASES = [
    Case(
        "fit",
        fit,
        regression,
        invariances=ORDER,
        scalings=in_units((1, 0), -1),
        holds={"errors": within(0, np.inf, [2, 3])},
        **SHARED | FAR_ROW,
    ),
    Case(
        "infer", infer, regression, scalings=in_units((1, 0), -1), holds=NOT_NEGATIVE, **FIRST_ORDER
    ),
    Case(
        "fit_matrix_free",
        fit_matrix_free,
        regression,
        scalings=in_units((1, 0), -1),
        **FIRST_ORDER | FAR_ROW,
    ),
    Case(
        "score_test",
        pvalue_of(jprob.score_test),
        regression,
        holds=UNIT_RANGE,
        **FIRST_ORDER | FAR_ROW_OR_COUNT,
    ),
    Case(
        "likelihood_ratio_test",
        pvalue_of(jprob.likelihood_ratio_test),
        regression,
        holds=UNIT_RANGE,
        **FIRST_ORDER | FAR_ROW,
    ),
    Case(
        "existence_certificate",
        certificate,
        regression,
        order=1,
        invariances=ORDER | {"units": rescaled(0, by=np.array([1e9, 1e-9]))},
        holds=NOT_NEGATIVE,
        **SHARED,
    ),
    Case(
        "self_concordance_constant",
        constant,
        regression,
        order=1,
        invariances=ORDER,
        scalings=in_units((1, 0), 1),
        holds=NOT_NEGATIVE,
        samples=(0,),
    ),
]
