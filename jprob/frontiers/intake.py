"""Read a reference sample, the models' samples and the number of bins."""

from collections.abc import Callable, Mapping

import numpy as np
from jax import Array

from jprob.core.intake import ArrayLike, as_clouds, as_numbers, float_type
from jprob.core.labels import refuse_reordered_columns
from jprob.core.options import as_count


def as_models(y: ArrayLike) -> tuple[dict[str, ArrayLike], tuple[str, ...] | None]:
    """The models' samples by their names in errors, and their labels if ``y`` is a collection."""
    if isinstance(y, Mapping):
        models = {f"y[{label!r}]": sample for label, sample in y.items()}
        labels = tuple(map(str, y))
    elif _holds_matrices(y):
        models = {f"y[{position}]": sample for position, sample in enumerate(y)}
        labels = tuple(f"model {position}" for position in range(len(y)))
    else:
        return {"y": y}, None
    if not models:
        raise ValueError("y is empty: it holds no model's sample.")
    return models, labels


def as_samples(samples: dict[str, ArrayLike], *, normalize: bool) -> list[Array]:
    """Float matrices with equal numbers of columns and at least two rows."""
    refuse_reordered_columns(samples)
    arrays = {name: as_numbers(name, sample) for name, sample in samples.items()}
    # The kernel centres too, so large arrays are copied here only if rounding would lose digits.
    rounded = any(array.dtype != float_type() for array in arrays.values())
    clouds, _ = as_clouds(arrays, centre=rounded and not normalize)
    for name, cloud in zip(samples, clouds, strict=True):
        if len(cloud) < 2:
            raise ValueError(f"{name} must have at least 2 rows, got shape {cloud.shape}.")
    return clouds


def default_n_bins(n: int) -> int:
    """5 n^⅓, which balances the errors of binning and of counting; at most n."""
    return min(n, round(5 * n ** (1 / 3)))


def as_n_bins(n_bins: int | None, sizes: tuple[int, ...], default: Callable[[int], int]) -> int:
    """The number of bins for samples of these sizes."""
    n_bins = default(min(sizes)) if n_bins is None else as_count("n_bins", n_bins, minimum=2)
    if n_bins > sum(sizes):
        raise ValueError(f"n_bins={n_bins} is more than the {sum(sizes)} rows of the samples.")
    return n_bins


def _holds_matrices(y: ArrayLike) -> bool:
    if isinstance(y, list | tuple):
        return len(y) > 0 and np.ndim(y[0]) == 2
    return getattr(y, "ndim", None) == 3
