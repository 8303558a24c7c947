import jax
import jax.numpy as jnp
import numpy as np

import jprob
from tests.contract.case import Case, changing, in_units, reordered, rescaled, shifted, within

KEY = jax.random.key(0)
N = 40


def confounded(rng):
    x = rng.normal(size=(N, 2))
    d = x[:, 0] + rng.normal(size=N)
    return d + x[:, 1] + rng.normal(size=N), d, x


def partially_linear(y, d, x):
    result = jprob.partially_linear(KEY, y, d, x, learner=jprob.learners.ridge(), folds=2)
    return jnp.stack([result.estimate, result.stderr])


def loss(effect, g, row):
    residual = row[0] - effect * row[1] - g
    return residual**2 / 2 + residual**4 / 100


def orthogonal_fit(y, d, x):
    learner = jprob.learners.ridge(penalty=1.0)
    result = jprob.orthogonal_fit(KEY, loss, 0.0, (y, d), x=x, learner=learner, folds=2)
    return jnp.stack([result.estimate, result.stderr])


def orthogonal_score(y, d, _):
    return jprob.orthogonal_score(loss, 1.0, 0.1, (y, d)).scores


def orthogonality_defect(y, d, x):
    return jprob.orthogonality_defect(loss, 1.0, d, (y, d), x=x).defect


ERROR = {"error": within(0, np.inf, [1])}
CASES = [
    Case(
        "orthogonal_fit",
        orthogonal_fit,
        confounded,
        order=1,
        invariances={"shift": shifted(2), "units of x": rescaled(2, by=np.array([1e6, 1e-6]))},
        holds=ERROR,
        may_refuse=("one point",),
        unsuited={"first is constant": "an exact fit may be taken for a flat loss"},
        samples=(0, 1, 2),
    ),
    Case(
        "orthogonal_score",
        orthogonal_score,
        confounded,
        order=1,
        samples=(0, 1),
        unsuited={"far from the origin": "A is 16384, so its spacing of 0.002 enters each score"},
    ),
    Case(
        "orthogonality_defect",
        orthogonality_defect,
        confounded,
        order=1,
        invariances={"order": reordered(0, 1, 2)},
        samples=(0, 1, 2),
    ),
    Case(
        "partially_linear",
        partially_linear,
        confounded,
        invariances={
            "shift": shifted(0, 1, 2),
            "units of x": rescaled(2, by=np.array([1e6, 1e-6])),
            "units of y and d": rescaled(0, 1, by=1e-12),
        },
        bad_inputs={"one row per example": changing([2], lambda x: x[1:])},
        scalings=in_units((1, -1, 0), 2),
        holds=ERROR,
        may_refuse=("one point",),
        samples=(0, 1, 2),
    ),
]
