"""Compare two groups with the Sinkhorn divergence, and fit a map between them by its gradient."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from matplotlib.axes import Axes
from sklearn.datasets import load_iris

import jprob

N_STEPS = 150


def run(ax: Axes) -> None:
    iris = load_iris()
    versicolor, virginica = (iris.data[iris.target == species, 2:] for species in (1, 2))
    centre, optimiser = versicolor.mean(axis=0), optax.adam(0.05)

    def moved(params: dict[str, Array]) -> Array:
        return (versicolor - centre) * params["stretch"] + centre + params["shift"]

    def loss(params: dict[str, Array]) -> Array:
        return jprob.sinkhorn_divergence(moved(params), virginica, epsilon=0.05)

    @jax.jit
    def step(params: dict[str, Array], state: optax.OptState) -> tuple:
        value, gradient = jax.value_and_grad(loss)(params)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(params, updates), state, value

    params = {"shift": jnp.zeros(2), "stretch": jnp.ones(2)}
    state, values = optimiser.init(params), []
    for _ in range(N_STEPS):
        params, state, value = step(params, state)
        values.append(value)
    print("Petals of 50 versicolor and 50 virginica irises (Fisher, 1936):")
    print(f"  the Sinkhorn divergence between the species is {values[0]:.3f} cm²")
    print(f"  {N_STEPS} gradient steps on a map of the first bring it to {values[-1]:.4f} cm²")
    for name, shift, stretch in zip(("length", "width"), *params.values(), strict=True):
        print(f"    {name}: shift {shift:.2f} cm, stretch {stretch:.2f}")
    for label, points in [("versicolor", versicolor), ("virginica", virginica)]:
        ax.scatter(points[:, 0], points[:, 1], s=12, label=label)
    length, width = moved(params).T
    ax.scatter(length, width, s=14, marker="x", color="C0", label="versicolor, mapped")
    ax.legend(fontsize="small")
    ax.set(xlabel="petal length (cm)", ylabel="petal width (cm)", title="A map fitted by Sinkhorn")
