"""From a model and its data to a matrix of scores, sketched if it would be too wide."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.change.sketching import Reduction, draw_reduction
from jprob.change.watching import Watched, as_watched
from jprob.core.blocks import map_blocks, sum_blocks
from jprob.core.checks import finite
from jprob.core.columns import column_scales
from jprob.core.functions import as_function
from jprob.core.intake import ArrayLike, as_numbers, as_points
from jprob.core.memory import how_many_fit, require_fit
from jprob.core.options import as_count
from jprob.core.pytrees import (
    Loss,
    PyTree,
    as_examples,
    as_model,
    count_components,
    flatten,
    unflatten,
)
from jprob.core.results import static_field
from jprob.core.status import Check, Status
from jprob.estimation.problem import refuse_rounded_columns

# Gradient entries held at once: enough for matrix products, few enough for the cache.
BLOCK_ENTRIES = 2**20
# Copies of the score matrix that standardising, whitening and summing hold at once.
WORKING_COPIES = 6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A loss at fixed parameters. A sequential one maps all the data to a loss per step."""

    loss: Loss
    params: PyTree
    watched: Watched = dataclasses.field(metadata={"static": True})
    sequential: bool = static_field(default=False)

    def score(self, example: PyTree) -> Array:
        return self.watched.select(jax.grad(self.loss)(self.params, example))

    def losses(self, flat: Array, data: PyTree) -> Array:
        """Every step's loss, as a function of the flattened parameters."""
        loss = self.loss if self.sequential else jax.vmap(self.loss, (None, 0))
        return loss(unflatten(flat, self.params), data)


class Scores(NamedTuple):
    """Scores inside a kernel.

    Attributes:
        columns: ``(n, k)``, standardised: the scores themselves or their sketch.
        contrast: If sketched, maps n weights to the weighted sum of each standardised score.
        checks: That the scores are finite.
        at: Gives the columns of the model at other parameters, scaled and sketched like these.
    """

    columns: Array
    contrast: Callable[[Array], Array] | None
    checks: list[Check]
    at: Callable[[Model], Array]


def as_watched_model(
    loss: Loss, params: PyTree, data: PyTree, watch: Any, sequential: bool
) -> tuple[Model, PyTree, int]:
    """The model, the data and the number of examples."""
    if not sequential:
        loss, params, examples, n = as_model(loss, params, data)
        refuse_rounded_columns(data)
        return Model(loss, params, as_watched(watch, params)), examples, n
    floats, n = as_examples("data", data)
    refuse_rounded_columns(data)
    structure: Any = jax.tree.structure(floats)
    # As one example, the whole sequence gets the usual choice between integers and floats.
    whole = structure.unflatten(as_numbers("data", a)[None] for a in structure.flatten_up_to(data))
    _, params, whole, _ = as_model(lambda *args: jnp.sum(loss(*args)), params, whole)
    data = jax.tree.map(lambda leaf: leaf[0], whole)

    def per_step(params: PyTree, data: PyTree) -> Array:
        values = jnp.asarray(loss(params, data))
        if values.shape != (n,):
            raise ValueError(
                f"a sequential loss must return one value per row of data, shape ({n},), got "
                f"{values.shape}. Give the steps that only start the model a loss of zero."
            )
        return values

    function = as_function("loss", per_step, params, data, source=loss)
    return Model(function, params, as_watched(watch, params), True), data, n


def as_score_matrix(scores: ArrayLike, *, centre: bool = True) -> tuple[Array, Any]:
    """The ``(n, d)`` scores and their names, which are a DataFrame's columns if it is one."""
    matrix = as_points("scores", scores, centre=centre)
    if hasattr(scores, "columns"):
        return matrix, tuple(map(str, scores.columns))
    return matrix, as_watched(None, jax.ShapeDtypeStruct(matrix.shape[1:], float), "scores")


def as_block_size(block_size: int | str, n: int) -> int:
    """The given length, or the square root of n for "auto"."""
    size = round(n**0.5) if block_size == "auto" else as_count("block_size", block_size)
    if n // size < 3:
        raise ValueError(f"at least 3 blocks are needed, got {n} rows and block_size={size}.")
    return size


def compute_scores(key: Array, model: Model | None, data: PyTree, sketch: int | None) -> Scores:
    """The scores of a model, or the given ones if ``model`` is ``None``."""
    source, rows = score_source(model, data)
    matrix, reduction = reduced(key, source, rows, sketch)
    mean, inverse = column_scales(matrix, jnp.full(len(matrix), 1 / len(matrix)))
    columns, checks = (matrix - mean) * inverse, [finite_scores(matrix)]

    def at(other: Model) -> Array:
        return (_matrix(*score_source(other, data), reduction, sketch) - mean) * inverse

    if reduction is None:
        return Scores(columns, None, checks, at)
    of_rows, block_rows = in_blocks(source, rows)

    def contrast(weights: Array) -> Array:
        def total(block: tuple[PyTree, Array], present: Array) -> Array:
            return (block[1] * present) @ (of_rows(block[0]) - reduction.mean)

        return reduction.gains * sum_blocks(total, (rows, weights), block_rows)

    return Scores(columns, contrast, checks, at)


def score_source(model: Model | None, data: PyTree) -> tuple[Model | None, PyTree]:
    """A model and rows that can be scored one by one. A sequential model becomes its scores."""
    if model is not None and model.sequential:
        return None, _sequential_scores(model, data)
    return model, data


def reduced(
    key: Array, model: Model | None, data: PyTree, sketch: int | None
) -> tuple[Array, Reduction | None]:
    """The ``(n, k)`` scores or their sketch, and the map that made the sketch."""
    n = len(jax.tree.leaves(data)[0])
    width = sketch or (data.shape[1] if model is None else len(model.watched.indices))
    require_fit(
        f"a test on {n} rows of {width} scores",
        WORKING_COPIES * width * (n + width),
        "Pass watch= or a smaller sketch=",
    )
    of_rows, block_rows = in_blocks(model, data)
    reduction = None if sketch is None else draw_reduction(key, of_rows, data, block_rows)
    return _matrix(model, data, reduction, sketch), reduction


def finite_inputs(model: Model | None, data: PyTree) -> list[Check]:
    """What the user passed holds no NaN or infinity."""
    return finite(scores=data) if model is None else finite(data=data, params=model.params)


def finite_scores(scores: Array) -> Check:
    """The loss has a gradient at every example."""
    message = (
        "the gradient of the loss is NaN or infinite for some example. Check that the data is in "
        "the loss's domain and that params are the fitted ones."
    )
    return Check(~jnp.isfinite(scores), Status.BAD_INPUT, message)


def in_blocks(model: Model | None, data: PyTree) -> tuple[Callable[[PyTree], Array], int]:
    """The map from a block of rows to its scores, and the rows in a block."""
    size = data.shape[1] if model is None else count_components(model.params)
    block_rows = how_many_fit(WORKING_COPIES * size, max(1, BLOCK_ENTRIES // size))
    return (lambda rows: rows) if model is None else jax.vmap(model.score), block_rows


def _matrix(
    model: Model | None, data: PyTree, reduction: Reduction | None, sketch: int | None
) -> Array:
    of_rows, block_rows = in_blocks(model, data)
    if reduction is None or sketch is None:
        return data if model is None else map_blocks(of_rows, data, block_rows)
    return map_blocks(lambda rows: reduction.apply(of_rows(rows), sketch), data, block_rows)


def _sequential_scores(model: Model, data: PyTree) -> Array:
    """Each step depends on all before it, so this costs one forward pass per parameter."""
    flat, indices = flatten(model.params), model.watched.indices
    n = len(jax.tree.leaves(data)[0])
    require_fit("a sequential model's score matrix", 2 * n * len(indices), "Pass watch=")

    def column(index: Array) -> Array:
        direction = jnp.zeros_like(flat).at[index].set(1)
        return jax.jvp(lambda point: model.losses(point, data), (flat,), (direction,))[1]

    at_once = max(1, 16 * BLOCK_ENTRIES // (n + len(flat)))
    return map_blocks(jax.vmap(column), jnp.asarray(indices), at_once).T
