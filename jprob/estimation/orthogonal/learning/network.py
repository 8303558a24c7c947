"""A multilayer perceptron, trained with Adam and stopped early on held-out rows."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jprob.core.blocks import map_blocks
from jprob.core.checks import positive
from jprob.core.columns import column_scales
from jprob.core.results import static_field
from jprob.core.status import Check
from jprob.core.units import power_or_zero, probabilities
from jprob.estimation.orthogonal.learning.base import BLOCK_ROWS, Learner, Predictor
from jprob.estimation.orthogonal.learning.inputs import Inputs, fit_inputs

Layers = list[tuple[Array, Array]]

# One training row in this many is held out to choose when to stop.
VALIDATION_EVERY = 5
# How often the held-out error is measured during training.
N_CHECKPOINTS = 25
WEIGHT_DECAY = 0.1


class Network(Learner):
    """See :func:`jprob.learners.mlp`."""

    learning_rate: Array
    hidden: tuple[int, ...] = static_field()
    n_steps: int = static_field()
    batch_size: int = static_field()
    needs_support: ClassVar[bool] = True

    def train(self, key: Array, x: Array, y: Array, weights: Array) -> Predictor:
        shares = probabilities(weights, len(x))
        inputs, (y_mean, y_inverse) = fit_inputs(x, shares), column_scales(y, shares)
        z, targets = inputs(x), (y - y_mean) * y_inverse
        # One network per target, since each is best stopped at its own time.
        layers = jax.vmap(self._descend, (None, None, 1, None))(key, z, targets, shares)
        return Partial(_predict, layers, inputs, y_mean, power_or_zero(y_inverse, -1))

    def checks(self) -> list[Check]:
        return positive(learning_rate=self.learning_rate)

    def _descend(self, key: Array, z: Array, target: Array, shares: Array) -> Layers:
        import optax

        start_key, split_key, batch_key = jax.random.split(key, 3)
        held_out = jax.random.randint(split_key, shares.shape, 0, VALIDATION_EVERY, "int32") == 0
        training = (shares > 0) & ~held_out
        rows = jnp.flatnonzero(training, size=len(z), fill_value=jnp.argmax(shares))
        n_rounds = min(N_CHECKPOINTS, self.n_steps)
        shape = (self.n_steps // n_rounds, self.batch_size)
        schedule = optax.cosine_decay_schedule(self.learning_rate, self.n_steps)
        optimiser = optax.adamw(schedule, weight_decay=WEIGHT_DECAY)
        weights = shares * jnp.sum(shares > 0)

        def step(state: tuple[Layers, Any], batch: Array) -> tuple[tuple[Layers, Any], None]:
            def error(layers: Layers) -> Array:
                return jnp.mean(weights[batch] * (_forward(layers, z[batch]) - target[batch]) ** 2)

            updates, moments = optimiser.update(jax.grad(error)(state[0]), state[1], state[0])
            return (optax.apply_updates(state[0], updates), moments), None

        def one_round(state: tuple[Layers, Any], key: Array) -> tuple[Any, tuple[Layers, Array]]:
            batches = rows[jax.random.randint(key, shape, 0, jnp.sum(training), "int32")]
            state = jax.lax.scan(step, state, batches)[0]
            fitted = map_blocks(lambda block: _forward(state[0], block), z, BLOCK_ROWS)
            return state, (state[0], (shares * held_out) @ (fitted - target) ** 2)

        layers = _initial_layers(start_key, (z.shape[1], *self.hidden, 1))
        keys = jax.random.split(batch_key, n_rounds)
        history, errors = jax.lax.scan(one_round, (layers, optimiser.init(layers)), keys)[1]
        best = n_rounds - 1 - jnp.nanargmin(errors[::-1])
        return jax.tree.map(lambda leaf: leaf[best], history)


def _initial_layers(key: Array, widths: tuple[int, ...]) -> Layers:
    layers: Layers = []
    for key_i, m, k in zip(jax.random.split(key, len(widths)), widths, widths[1:], strict=False):
        # Small first weights let irrelevant columns stay out of the fit.
        draws = jax.random.normal(key_i, (m, k), jnp.float32).astype(float)
        layers.append((draws * (1.0 if layers else 0.3) / m**0.5, jnp.zeros(k)))
    return layers


def _forward(layers: Layers, z: Array) -> Array:
    for matrix, bias in layers[:-1]:
        z = jax.nn.gelu(z @ matrix + bias)
    return (z @ layers[-1][0] + layers[-1][1])[:, 0]


def _predict(layers: Layers, inputs: Inputs, y_mean: Array, y_scale: Array, x: Array) -> Array:
    def block(rows: Array) -> Array:
        return jax.vmap(_forward, (0, None), 1)(layers, inputs(rows))

    return map_blocks(block, x, BLOCK_ROWS) * y_scale + y_mean
