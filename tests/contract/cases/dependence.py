import jax
import jax.numpy as jnp
import numpy as np

import jprob
from tests.contract.case import (
    NOT_NEGATIVE,
    UNIT_RANGE,
    Case,
    changing,
    in_units,
    reordered,
    rescaled,
    rotated,
    shifted,
    within,
)


def pairs(rng):
    x = rng.normal(size=(9, 2))
    return x, x[:, 0] + rng.normal(size=9)


def p_and_statistic(x, y):
    result = jprob.independence_test(jax.random.key(0), x, y, n_resamples=19)
    return jnp.stack([result.statistic, result.pvalue])


SHIFTS = {"shift of x": shifted(0), "shift of y": shifted(1)}
ORDER = {"row order": reordered(0, 1), "rotation": rotated(0), "sign": rescaled(1, by=-1)}
UNITS = {"large units": rescaled(0, by=1e25), "small units": rescaled(1, by=1e-25)}
UNPAIRED = {"one row per pair": changing([1], lambda y: y[1:])}

CASES = [
    Case(
        "etic",
        lambda x, y, epsilon: jprob.etic(x, y, epsilon=epsilon),
        lambda rng: (*pairs(rng), rng.uniform(0.5, 1)),
        invariances=SHIFTS | ORDER | UNITS,
        bad_inputs=UNPAIRED | {"epsilon must be positive": changing([2], np.zeros_like)},
        holds=NOT_NEGATIVE,
        samples=(0, 1),
    ),
    Case(
        "etic/nystrom",
        lambda x, y, epsilon: jprob.etic(x, y, epsilon=epsilon, method="nystrom"),
        # In the plane every point is a pivot, so that the derivatives are exact.
        lambda rng: (*rng.normal(size=(2, 7, 2)), rng.uniform(0.5, 1)),
        order=1,
        invariances=SHIFTS | ORDER | UNITS,
        holds=NOT_NEGATIVE,
        may_refuse=("heavy tails",),
        samples=(0, 1),
    ),
    Case(
        "hsic",
        lambda x, y, scale: jprob.hsic(x, y, y_scale=scale),
        lambda rng: (*pairs(rng), rng.uniform(0.5, 1)),
        invariances=SHIFTS
        | ORDER
        | {
            "units": rescaled(0, by=1e25),
            "units of the scale": lambda x, y, scale: (x, y * 1e-15, scale * 1e-30),
        },
        bad_inputs=UNPAIRED | {"y_scale must be positive": changing([2], np.negative)},
        holds=UNIT_RANGE,
        samples=(0, 1),
    ),
    Case(
        "distance_covariance_squared",
        lambda x, y: jprob.distance_covariance_squared(x, y, unbiased=True),
        pairs,
        invariances=SHIFTS | ORDER | {"opposite units": lambda x, y: (x * 1e25, y * 1e-25)},
        bad_inputs=UNPAIRED | {"at least 4 pairs": changing([0, 1], lambda z: z[:3])},
        scalings=in_units((1, 1), 2),
        samples=(0, 1),
    ),
    Case(
        "distance_correlation",
        jprob.distance_correlation,
        pairs,
        invariances=SHIFTS | ORDER | UNITS,
        bad_inputs=UNPAIRED,
        holds=UNIT_RANGE,
        samples=(0, 1),
    ),
    Case(
        "independence_test",
        p_and_statistic,
        pairs,
        order=0,
        invariances=SHIFTS | UNITS,
        bad_inputs=UNPAIRED,
        holds={"p-value": within(np.float32(1 / 20), 1, [1])},
        samples=(0, 1),
    ),
]
