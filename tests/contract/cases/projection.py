import jax.numpy as jnp
import numpy as np

import jprob
from tests.contract.case import (
    NOT_NEGATIVE,
    Case,
    changing,
    close,
    in_units,
    numbers,
    rescaled,
    within,
)

CODES = np.stack([np.arange(12) % 3, np.arange(12) // 3], axis=1)


def positive(*shapes):
    return lambda rng: tuple(rng.uniform(0.5, 2, shape) for shape in shapes)


def with_total(total, *margins):
    return [total * margin / margin.sum() for margin in map(numbers, margins)]


def additive_summary(joint, f):
    result = jprob.additive_projection(joint, f)
    return jnp.append(result.residual[:4, :3], result.column_effect[:3])


def correlation_summary(joint):
    result = jprob.maximal_correlation(joint)
    return jnp.hstack([result.value, result.row_scores[:4], result.column_scores[:3]])


def meets_margins(table, _, rows, columns):
    return close(table.sum(1), 50 * rows / rows.sum()) and close(
        table.sum(0), 50 * columns / columns.sum()
    )


def meets_targets(weights, _, first, second):
    return meets_margins(weights.reshape(4, 3), None, second, first)


def has_no_conditional_mean(answer, joint, f):
    weighted = joint * answer[:12].reshape(4, 3)
    slack = 1e-3 * np.abs(f).max()
    return all(np.all(np.abs(weighted.sum(k)) <= slack * joint.sum(k)) for k in (0, 1))


def scores_attain_the_value(answer, joint):
    return abs(answer[1:5] @ joint @ answer[5:] / joint.sum() - answer[0]) < 1e-3


CASES = [
    Case(
        "rake",
        lambda table, *margins: jprob.rake(table, with_total(50, *margins)).table,
        positive((4, 3), 4, 3),
        invariances={"small units": rescaled(0, by=1e-30), "large units": rescaled(0, by=1e30)},
        bad_inputs={
            "table has a negative": changing([0], lambda table: table - 1),
            r"margins\[1\] must have shape": changing([2], lambda margin: margin[1:]),
            r"margins\[0\] has a negative": changing([1], lambda m: m * [-1, 1, 1, 1]),
        },
        holds=NOT_NEGATIVE | {"margins": meets_margins},
        may_refuse=("empty in the first",),
        kinks=("thirty decades",),  # Targets below the rounding of the total.
        masses=(0, 1, 2),
    ),
    Case(
        "rake_weights",
        lambda weights, *targets: (
            jprob.rake_weights(CODES, with_total(50, *targets), weights=weights).weights
        ),
        positive(12, 3, 4),
        order=0,  # Its derivative is that of `rake`, and has a test of its own.
        invariances={"units": rescaled(0, by=1e30)},
        bad_inputs={"weights must have shape": changing([0], lambda weights: weights[1:])},
        holds=NOT_NEGATIVE | {"targets": meets_targets},
        masses=(0, 1, 2),
    ),
    Case(
        "additive_projection",
        additive_summary,
        positive((4, 3), (4, 3)),
        invariances={
            "units": rescaled(0, by=1e-30),
            "shift": changing([1], lambda f: f + 1e8),
        },
        bad_inputs={"f must have the shape": changing([1], np.transpose)},
        scalings=in_units((0, 1), 1),
        holds={"residual": has_no_conditional_mean},
        samples=(1,),
        masses=(0,),
    ),
    Case(
        "maximal_correlation",
        correlation_summary,
        lambda rng: (rng.uniform(0.5, 2, (4, 3)) + np.diag([9, 3, 0, 0])[:, :3],),
        invariances={"units": rescaled(0, by=1e30)},
        bad_inputs={"must have 2 axes": changing([0], np.ravel)},
        holds={"range": within(0, 1, [0]), "scores": scores_attain_the_value},
        masses=(0,),
    ),
]
