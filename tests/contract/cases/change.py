import jax
import jax.numpy as jnp
import numpy as np

import jprob
from tests.contract.case import NOT_NEGATIVE, Case, changing, rescaled, shifted

KEY = jax.random.key(0)
N = 48
FEW = {"n_resamples": 19}


def stepped(rng):
    return (rng.normal(size=(N, 4)) + 3 * np.outer(np.arange(N) >= 20, [1, 0, 0, 0]),)


def regression(rng):
    x = rng.normal(size=(N, 2))
    return x, x[:, 0] * (np.arange(N) >= 20) + rng.normal(size=N), rng.normal(size=2) / 4


def from_scores(scores):
    result = jprob.change_test_from_scores(KEY, scores, **FEW)
    return jnp.append(result.path, result.statistic)


def from_loss(x, y, params):
    loss = jprob.losses.squared_error
    return jprob.change_test(KEY, loss, params, (x, y), statistic="linear", **FEW).path


def several(x, y, params):
    result = jprob.find_changes(
        KEY, jprob.losses.squared_error, params, (x, y), resolution=8, **FEW
    )
    return jnp.append(result.statistic_path, result.n_changes * result.threshold)


def monitored(x, y, params):
    state = jprob.monitor_init(jprob.losses.squared_error, params, (x, y))
    return jprob.monitor_update(state, (params, 2.0))[1].statistic


SHORT = {"one row per example": changing([1], lambda y: y[1:])}
FAR = {
    "far from the origin": "the user's loss forms a residual near 1 from terms near 16384, whose "
    "spacing is 2e-3, so results move by 0.3 to 0.4%; test_refitting.py holds them to 2% there"
}
OUTLIER = {
    "outlier in the first": "beside an x of 1000 the scores of the other rows round, and the "
    "path moves by 0.003 in 0.89, with no change found in either precision"
}
MODEL = {
    "samples": (0, 1),
    "invariances": {
        "tiny units of y": rescaled(1, 2, by=1e-9),
        "huge units of y": rescaled(1, 2, by=1e9),
        "units of x": lambda x, y, params: (x * [1e6, 1e-6], y, params * [1e-6, 1e6]),
    },
}
CASES = [
    Case(
        "change_test_from_scores",
        from_scores,
        stepped,
        invariances={
            "shift": shifted(0),
            "units": rescaled(0, by=np.array([1e20, 1, 1, 1e-20])),
            "column order": changing([0], np.fliplr),
        },
        samples=(0,),
    ),
    Case(
        "change_test",
        from_loss,
        regression,
        unsuited=FAR,
        order=1,
        bad_inputs=SHORT,
        holds=NOT_NEGATIVE,
        **MODEL,
    ),
    Case(
        "find_changes",
        several,
        regression,
        order=0,
        unsuited=FAR | OUTLIER,
        **MODEL,
    ),
    Case(
        "monitor_update",
        monitored,
        regression,
        order=1,
        bad_inputs=SHORT,
        holds=NOT_NEGATIVE,
        samples=(0, 1),
        may_refuse=("one point",),
        unsuited=FAR,
    ),
]
EXEMPT = {
    "change_test_with_nuisance": "only chains functions that have rows; its own test traces it",
    "monitor_init": "runs inside the row of monitor_update",
    "find_changes_from_scores": "is the kernel of find_changes with the intake of the score test",
}
