"""Intake of a model: a loss, a pytree of parameters and a pytree of n examples."""

import functools
import itertools
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.functions import as_function
from jprob.core.intake import as_array, as_numbers, as_scalar, refuse_rounded
from jprob.core.labels import is_pandas, refuse_reordered_rows

PyTree: TypeAlias = Any
Loss: TypeAlias = Callable[[PyTree, PyTree], Array]
Function = TypeVar("Function", bound=Callable[..., Any])

_SELF_CONTAINED: list[Callable[..., Any]] = []
_shaped = functools.lru_cache(maxsize=256)(jax.ShapeDtypeStruct)


def self_contained(loss: Function) -> Function:
    """Declare that a loss reads only its arguments and takes floats, so calls need not trace it."""
    _SELF_CONTAINED.append(loss)
    return loss


def as_parameters(name: str, tree: PyTree) -> PyTree:
    """A pytree of float arrays. Lists of numbers and pandas objects are single arrays."""
    if type(tree) is np.ndarray:
        return as_array(name, tree)
    if type(tree) is float:
        return as_scalar(name, tree)
    return _map_arrays(as_array, name, tree, (list,))


def as_examples(name: str, tree: PyTree) -> tuple[PyTree, int]:
    """A pytree of float arrays with one row per example, and the number of examples."""
    arrays, structure = _named_arrays(name, tree, (list, tuple))
    refuse_reordered_rows(arrays)
    examples = structure.unflatten(itertools.starmap(as_array, arrays.items()))
    return examples, _count_examples(name, examples)


def as_unrounded(name: str, tree: PyTree) -> PyTree:
    """The arrays that :func:`as_examples` finds, each in its own dtype."""
    return _map_arrays(as_numbers, name, tree, (list, tuple))


def refuse_reordered_examples(data: PyTree, **per_row: Any) -> None:
    """Refuse pandas weights or labels whose rows are those of the data in another order."""
    if any(map(is_pandas, per_row.values())):
        refuse_reordered_rows(_named_arrays("data", data, (list, tuple))[0] | per_row)


def refuse_rounded_columns(data: PyTree) -> None:
    """A user's loss sees the data uncentred, so an offset that swamps a column is fatal."""
    for name, array in _named_arrays("data", data, (list, tuple))[0].items():
        refuse_rounded(name, as_numbers(name, array))


def as_model(
    loss: Loss, params: PyTree, data: PyTree, *, params_name: str = "params"
) -> tuple[Loss, PyTree, PyTree, int]:
    """The loss as a kernel argument that returns a scalar, the parameters, the data and n."""
    params = as_parameters(params_name, params)
    plain, keywords = loss, {}
    if type(loss) is functools.partial and not loss.args:
        plain, keywords = loss.func, loss.keywords
    if any(plain is known for known in _SELF_CONTAINED):
        keywords = {key: as_array(key, value) for key, value in keywords.items()}
        return jax.tree_util.Partial(plain, **keywords), params, *as_examples("data", data)
    if not callable(loss):
        raise ValueError(f"loss must be a function, got a {type(loss).__name__}.")
    loss, data, n = traced_on_examples(functools.partial(_traced_loss, loss, params), data)
    return loss, params, data, n


def traced_on_examples(
    trace: Callable[[PyTree], Function], data: PyTree
) -> tuple[Function, PyTree, int]:
    """``trace(examples)`` of a user's function, the examples, and their number.

    Integer data becomes float, where squares cannot overflow, except for the arrays that the
    function needs as integers, such as labels that it indexes with.
    """
    floats, n = as_examples("data", data)
    try:
        return trace(floats), floats, n
    except (TypeError, IndexError, ValueError) as error:
        if hasattr(data, "columns"):
            error.add_note("A DataFrame's rows are vectors. To read them by name, pass dict(df).")
        data = as_unrounded("data", data)
        if not any(_is_discrete(leaf) for leaf in jax.tree.leaves(data)):
            raise
    data = _with_needed_integers(trace, data, floats)
    return trace(data), data, n


def one_example(data: PyTree) -> PyTree:
    """The shapes and types of a single example."""
    return jax.tree.map(
        lambda leaf: _shaped(leaf.shape[1:], jax.dtypes.canonicalize_dtype(leaf.dtype)), data
    )


def count_components(tree: PyTree) -> int:
    """The length of the flattened tree."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def flatten(tree: PyTree) -> Array:
    """All entries as one vector: leaves in JAX's order, which sorts dictionaries by key."""
    return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def unflatten(vector: Array, like: PyTree) -> PyTree:
    """The inverse of :func:`flatten`; ``like`` gives the structure and the shapes."""
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([leaf.size for leaf in leaves])
    return jax.tree.unflatten(
        structure,
        [
            vector[end - leaf.size : end].reshape(leaf.shape)
            for leaf, end in zip(leaves, ends, strict=True)
        ],
    )


def component_names(tree: PyTree, root: str = "params") -> tuple[str, ...]:
    """A name for each entry of the flattened tree: ``params[2]``, ``bias``, ``layer.w[0, 1]``."""
    names = []
    for path, leaf in jax.tree.leaves_with_path(tree):
        stem = ""
        for key in path:
            if isinstance(key, jax.tree_util.SequenceKey):
                stem = f"{stem or root}[{key.idx}]"
            else:
                stem += "." * bool(stem) + jax.tree_util.keystr((key,), simple=True)
        for index in np.ndindex(leaf.shape):
            names.append((stem or root) + (str(list(index)) if index else ""))
    return tuple(names)


def _map_arrays(
    convert: Callable[[str, Any], Any], name: str, tree: PyTree, sequences: tuple[type, ...]
) -> PyTree:
    arrays, structure = _named_arrays(name, tree, sequences)
    return structure.unflatten(itertools.starmap(convert, arrays.items()))


def _named_arrays(
    name: str, tree: PyTree, sequences: tuple[type, ...]
) -> tuple[dict[str, Any], Any]:
    if type(tree) is tuple and tree and all(type(a) is np.ndarray and a.ndim for a in tree):
        # The usual (x, y), without the cost of paths.
        return {f"{name}[{i}]": a for i, a in enumerate(tree)}, jax.tree.structure(tree)

    def is_array(node: Any) -> bool:
        return type(node) in sequences and _nested_shape(node) is not None

    leaves, structure = jax.tree.flatten_with_path(tree, is_leaf=is_array)
    if not leaves:
        raise ValueError(f"{name} is empty: it holds no arrays.")
    return {name + jax.tree_util.keystr(path): leaf for path, leaf in leaves}, structure


def _nested_shape(node: Any) -> tuple[int, ...] | None:
    """The shape of nested lists of single numbers, judged by first entries; otherwise ``None``."""
    if isinstance(node, numbers.Number | str) or getattr(node, "shape", None) == ():
        return ()
    if type(node) not in (list, tuple):
        return None
    if not node:
        return (0,)
    inner = _nested_shape(node[0])
    # A tuple of lists is a pair such as (x, y), and so is a list of a matrix and a vector.
    if inner is None or (inner and type(node) is tuple):
        return None
    last = inner if node[-1] is None else _nested_shape(node[-1])
    return (len(node), *inner) if last is not None and len(last) == len(inner) else None


def _count_examples(name: str, examples: PyTree) -> int:
    shapes = [leaf.shape for leaf in jax.tree.leaves(examples)]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            f"every array in {name} must have one row per example, got shapes "
            f"{', '.join(map(str, shapes))}. Let the loss close over anything else."
        )
    return shapes[0][0]


def _traced_loss(loss: Loss, params: PyTree, data: PyTree) -> Loss:
    def scalar_loss(params: PyTree, example: PyTree) -> Array:
        value = jnp.asarray(loss(params, example))
        if value.size != 1:
            raise ValueError(
                f"loss must return one number for one example, got shape {value.shape}."
            )
        return value.reshape(())

    return as_function("loss", scalar_loss, params, one_example(data), source=loss)


def _is_discrete(array: Any) -> bool:
    return not jnp.issubdtype(array.dtype, jnp.floating)


def _with_needed_integers(trace: Callable[[PyTree], Any], data: PyTree, floats: PyTree) -> PyTree:
    """The data with an array left discrete only if the loss rejects it as floats."""
    given, structure = jax.tree.flatten(data)
    converted = jax.tree.leaves(floats)
    leaves = [a if _is_discrete(a) else b for a, b in zip(given, converted, strict=True)]
    for position in [i for i, leaf in enumerate(given) if _is_discrete(leaf)]:
        trial = [*leaves[:position], converted[position], *leaves[position + 1 :]]
        try:
            trace(jax.tree.unflatten(structure, trial))
        except (TypeError, IndexError, ValueError):
            leaves[position] = _as_device_integers(given[position])
        else:
            leaves = trial
    return jax.tree.unflatten(structure, leaves)


def _as_device_integers(array: Any) -> Any:
    narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if isinstance(array, np.ndarray) and not np.array_equal(narrowed, array):
        raise ValueError(
            f"data has integers outside the range of {narrowed.dtype}. Renumber them from 0 or "
            "set jax_enable_x64."
        )
    return narrowed
