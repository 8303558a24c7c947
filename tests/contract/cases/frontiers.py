import jax
import jax.numpy as jnp
import numpy as np

import jprob
from tests.contract.case import Case, changing, reordered, rescaled, shifted


def histograms(rng):
    return rng.uniform(1, 3, 6), rng.uniform(1, 3, 6)


def samples(rng):
    return rng.normal(size=(40, 3)), rng.normal(size=(30, 3)) + 1


def pair_case(name, call, **options):
    return Case(
        name,
        call,
        histograms,
        invariances={"counts": rescaled(0), "bin order": reordered(0, 1)},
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
        bad_inputs={"same number of columns": changing([1], lambda y: y[:, 1:])},
    )


def hellinger(t):
    return (jnp.sqrt(t) - 1) ** 2


MOVES = {"shift": shifted(0, 1), "units": rescaled(0, 1, by=1e-20)}

CASES = [
    pair_case("kl_divergence", jprob.kl_divergence),
    pair_case("total_variation", jprob.total_variation),
    pair_case("skew_js_divergence", lambda p, q: jprob.skew_js_divergence(p, q, 0.3)),
    pair_case("f_divergence", lambda p, q: jprob.f_divergence(p, q, hellinger)),
    pair_case("divergence_frontier", lambda p, q: jprob.divergence_frontier(p, q, [0, 0.3, 1])),
    pair_case("frontier_integral", jprob.frontier_integral),
    pair_case("mauve", jprob.mauve),
    Case(
        "mutual_information",
        jprob.mutual_information,
        lambda rng: (rng.uniform(1, 3, (3, 4)),),
        invariances={"counts": rescaled(0), "row order": reordered(0)},
    ),
    Case("smooth", jprob.smooth, lambda rng: (rng.uniform(1, 3, 6), rng.uniform(1, 2))),
    Case(
        "smooth/good_turing",
        lambda counts: jprob.smooth(counts, "good_turing"),
        lambda rng: (rng.poisson(2, 12).astype(float),),
        order=0,
        bad_inputs={"whole numbers": rescaled(0, by=0.3)},
    ),
    Case(
        "frontier_error_bound",
        lambda n, k: jprob.frontier_error_bound(n, k, smoothing="laplace"),
        lambda rng: (rng.uniform(1e3, 2e3, 3), rng.uniform(10, 20)),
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
        step=1e-6,
    ),
]
