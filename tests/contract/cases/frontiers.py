import jax
import jax.numpy as jnp
import numpy as np

import jprob
from tests.contract.case import (
    EMPTY_ENTRIES,
    NOT_NEGATIVE,
    UNIT_RANGE,
    Case,
    changing,
    close,
    reordered,
    rescaled,
    shifted,
    swapped,
    within,
)


def histograms(rng):
    return rng.uniform(1, 3, 6), rng.uniform(1, 3, 6)


def samples(rng):
    return rng.normal(size=(40, 3)), rng.normal(size=(30, 3)) + 1


def pair_case(name, call, holds=NOT_NEGATIVE, symmetric=False, **options):
    return Case(
        name,
        call,
        histograms,
        invariances={
            "counts": rescaled(0),
            "units": rescaled(1, by=1e-30),
            "bin order": reordered(0, 1),
        }
        | ({"symmetry": swapped((0, 1))} if symmetric else {}),
        holds=holds,
        masses=(0, 1),
        kinks=EMPTY_ENTRIES,
        bad_inputs={
            "negative": changing([1], np.negative),
            "no positive entry": changing([1], np.zeros_like),
            "same bins": changing([1], lambda q: q[1:]),
        },
        **options,
    )


def comparison_case(function, invariances):
    def call(x, y):
        result = function(jax.random.key(0), x, y, n_resamples=19)
        return jnp.stack([result.frontier_integral, result.stderr, result.mauve, result.pvalue])

    return Case(
        function.__name__,
        call,
        samples,
        order=0,
        invariances=invariances,
        holds=UNIT_RANGE,
        samples=(0, 1),
        # That acts like another key; `test_samples.py` holds it within `stderr`.
        unsuited=dict.fromkeys(
            ("ties", "mostly zeros"), "rounding picks among equally near centres"
        ),
        bad_inputs={"same number of columns": changing([1], lambda y: y[:, 1:])},
    )


def hellinger(t):
    return (jnp.sqrt(t) - 1) ** 2


MOVES = {"shift": shifted(0, 1), "units": rescaled(0, 1, by=1e-20)}
SMOOTHED = {"holds": UNIT_RANGE | {"total": lambda p, *_: close(p.sum(), 1, 1e-6)}, "masses": (0,)}

CASES = [
    pair_case("kl_divergence", jprob.kl_divergence),
    pair_case("total_variation", jprob.total_variation, UNIT_RANGE, symmetric=True),
    pair_case(
        "skew_js_divergence",
        lambda p, q: jprob.skew_js_divergence(p, q, 0.3),
        {"range": within(0, np.log(2))},
    ),
    pair_case(
        "f_divergence",
        lambda p, q: jprob.f_divergence(p, q, hellinger),
        {"range": within(0, 2)},
        symmetric=True,
    ),
    pair_case("divergence_frontier", lambda p, q: jprob.divergence_frontier(p, q, [0, 0.3, 1])),
    pair_case("frontier_integral", jprob.frontier_integral, UNIT_RANGE, symmetric=True),
    pair_case("mauve", jprob.mauve, UNIT_RANGE, symmetric=True),
    Case(
        "mutual_information",
        jprob.mutual_information,
        lambda rng: (rng.uniform(1, 3, (3, 4)),),
        invariances={"counts": rescaled(0), "row order": reordered(0)},
        holds={"range": within(0, np.log(3))},
        masses=(0,),
    ),
    Case("smooth", jprob.smooth, lambda rng: (rng.uniform(1, 3, 6), rng.uniform(1, 2)), **SMOOTHED),
    Case(
        "smooth/good_turing",
        lambda counts: jprob.smooth(counts, "good_turing"),
        lambda rng: (rng.poisson(2, 12).astype(float),),
        order=0,
        bad_inputs={"whole numbers": rescaled(0, by=0.3)},
        may_refuse=("thirty decades",),
        **SMOOTHED,
    ),
    Case(
        "frontier_error_bound",
        lambda n, k: jprob.frontier_error_bound(n, k, smoothing="laplace"),
        lambda rng: (rng.uniform(1e3, 2e3, 3), rng.uniform(10, 20)),
        holds=NOT_NEGATIVE,
    ),
    comparison_case(jprob.compare_samples, MOVES),
    comparison_case(jprob.mauve_from_features, {"lengths": rescaled(0, by=1e25)}),
    Case(
        "soft_frontier_integral",
        lambda x, y: jprob.soft_frontier_integral(
            jax.random.key(0), x, y, n_steps=1, unbiased=True
        ),
        samples,
        invariances=MOVES,
        samples=(0, 1),
        step=1e-6,
    ),
]
