"""Train a small generator on the soft frontier integral, with optax.

The target is a ring of eight clusters. Run as ``python -m examples.train_generator``.
"""

import argparse
import itertools

import jax
import jax.numpy as jnp
import optax
from jax import Array

import jprob

Layers = list[tuple[Array, Array]]
WIDTHS = (4, 64, 64, 2)
BATCH_SIZE = 256
N_JUDGED = 2000


def ring(key: Array, n: int) -> Array:
    cluster_key, noise_key = jax.random.split(key)
    angles = jax.random.randint(cluster_key, (n,), 0, 8) * jnp.pi / 4
    centres = 2 * jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
    return centres + 0.25 * jax.random.normal(noise_key, (n, 2))


def initial_layers(key: Array) -> Layers:
    shapes = list(itertools.pairwise(WIDTHS))
    return [
        (2 * jax.random.normal(key, shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
        for key, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
    ]


def generate(key: Array, layers: Layers, n: int) -> Array:
    hidden = jax.random.normal(key, (n, WIDTHS[0]))
    for weights, bias in layers[:-1]:
        hidden = jnp.tanh(hidden @ weights + bias)
    return hidden @ layers[-1][0] + layers[-1][1]


def loss(layers: Layers, key: Array, epsilon: Array) -> Array:
    data_key, model_key, bin_key = jax.random.split(key, 3)
    real, fake = ring(data_key, BATCH_SIZE), generate(model_key, layers, BATCH_SIZE)
    return jprob.soft_frontier_integral(bin_key, real, fake, epsilon=epsilon, unbiased=True)


def train(key: Array, layers: Layers, n_steps: int) -> Layers:
    optimiser = optax.adam(optax.cosine_decay_schedule(4e-3, n_steps))

    def step(
        state: tuple[Layers, optax.OptState], turn: tuple[Array, Array]
    ) -> tuple[tuple[Layers, optax.OptState], None]:
        updates, moments = optimiser.update(jax.grad(loss)(state[0], *turn), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    # Wide bins first find the clusters; narrow ones then shape them.
    turns = jax.random.split(key, n_steps), jnp.geomspace(0.05, 0.02, n_steps)
    return jax.lax.scan(step, (layers, optimiser.init(layers)), turns)[0][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--figure", help="save the samples to this file")
    args = parser.parse_args()

    start_key, train_key, data_key, model_key, bin_key = jax.random.split(jax.random.key(0), 5)
    before = initial_layers(start_key)
    stages = {"untrained": before, "trained": train(train_key, before, args.steps)}
    real = ring(data_key, N_JUDGED)
    fakes = {name: generate(model_key, layers, N_JUDGED) for name, layers in stages.items()}
    for name, fake in fakes.items():
        result = jprob.compare_samples(bin_key, real, fake)
        print(
            f"{name:10} frontier integral {result.frontier_integral:.3f} ± {result.stderr:.3f} "
            f"(one law: {result.null_frontier_integral:.3f})"
        )
    if args.figure:
        import matplotlib.pyplot as plt

        figure, axes = plt.subplots(1, 3, sharex=True, sharey=True, figsize=(9, 3.2))
        for ax, (name, sample) in zip(axes, {"target": real, **fakes}.items(), strict=True):
            ax.scatter(*sample.T, s=2)
            ax.set(title=name, aspect="equal")
        figure.savefig(args.figure, dpi=120)


if __name__ == "__main__":
    main()
