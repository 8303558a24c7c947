import jax.numpy as jnp

import jprob
from tests.contract.case import Case, changing, reordered, shifted


def samples(n):
    return lambda rng: (rng.normal(size=(n, 2)), rng.normal(size=(n, 2)), rng.uniform(1.5, 2.5))


def exact(x, y, epsilon):
    bridge = jprob.bridge_exact(x, y, epsilon=epsilon)
    return jnp.stack([bridge.value, bridge.log_permanent, jnp.sum(bridge.coupling**2)])


INVARIANCES = {"shift": shifted(0, 1), "order": reordered(0)}
BAD_INPUTS = {"epsilon must be positive": changing([2], lambda epsilon: -epsilon)}

CASES = [
    Case("bridge_exact", exact, samples(3), invariances=INVARIANCES, bad_inputs=BAD_INPUTS),
]
