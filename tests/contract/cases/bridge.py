import jax
import jax.numpy as jnp

import jprob
from tests.contract.case import Case, changing, reordered, shifted


def samples(rng):
    return rng.normal(size=(3, 1)), rng.normal(size=(3, 1)), rng.uniform(2.5, 3.5)


def exact(x, y, epsilon):
    bridge = jprob.bridge_exact(x, y, epsilon=epsilon)
    return jnp.stack([bridge.value, bridge.log_permanent, jnp.sum(bridge.coupling**2)])


def gibbs(x, y, epsilon):
    return jprob.bridge_gibbs(jax.random.key(0), x, y, epsilon=epsilon).value


def corrected(x, y, epsilon):
    bridge = jprob.bridge_corrected(x, y, epsilon=epsilon)
    return jnp.stack([bridge.value, bridge.correction])


def divergence(x, y, epsilon):
    return jprob.bridge_divergence(None, x, y, epsilon=epsilon)


def limit(x, y, epsilon):
    law = jprob.bridge_limit(x, y, epsilon=epsilon)
    moments = [law.variance, law.bias, law.second_order_variance, law.singular_values[0]]
    return jnp.stack([*law.confidence_interval(), *moments])


SHIFT = {"shift": shifted(0, 1)}
BAD_INPUTS = {"epsilon must be positive": changing([2], lambda epsilon: -epsilon)}
SHARED = {"invariances": {**SHIFT, "order": reordered(0)}, "bad_inputs": BAD_INPUTS}

CASES = [
    Case("bridge_exact", exact, samples, **SHARED),
    # The draws jump as the inputs move, so derivatives are compared with the exact ones elsewhere.
    Case(
        "bridge_gibbs",
        gibbs,
        samples,
        order=0,
        invariances=SHIFT,
        bad_inputs=BAD_INPUTS,
        tolerance=0.03,
    ),
    Case("bridge_corrected", corrected, samples, order=1, **SHARED),
    Case("bridge_divergence", divergence, samples, order=1, **SHARED),
    Case("bridge_limit", limit, samples, **SHARED),
]
