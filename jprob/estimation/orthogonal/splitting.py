"""Split the rows into folds that keep clusters whole, within each segment."""

import dataclasses
import numbers

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.intake import ArrayLike
from jprob.core.options import as_count
from jprob.core.results import static_field
from jprob.core.status import Check, Status
from jprob.estimation.groups import as_groups, one_per_row

# Room for traced fold or segment labels, whose number cannot be read.
DEFAULT_LABEL_CAP = 10
MIN_TRAINING_ROWS = 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Labels:
    """Each row's group, numbered from 0, and the most groups that there can be."""

    of_rows: Array
    count: int = static_field()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Splitting:
    """How rows are held out. ``folds.of_rows`` is ``(repeats, n)``, or ``None`` for random ones."""

    folds: Labels
    clusters: Labels | None
    segments: Labels | None
    n_repeats: int = static_field()


def as_splitting(
    n: int,
    folds: int | ArrayLike,
    *,
    n_folds: int | None = None,
    n_repeats: int = 1,
    clusters: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    n_segments: int | None = None,
) -> Splitting:
    """Validate the arguments that the cross-fitting functions share."""
    n_repeats = as_count("n_repeats", n_repeats)
    if isinstance(folds, numbers.Number):
        if (count := as_count("folds", folds, minimum=2)) > n:
            raise ValueError(f"folds is {count}, but there are only {n} rows.")
        fold_labels = Labels(None, count)  # type: ignore[arg-type]
    else:
        fold_labels = _as_labels("folds", folds, n, n_folds, stacked=True)
        if n_repeats not in (1, len(fold_labels.of_rows)):
            raise ValueError("given folds cannot be redrawn: pass one row of labels per repeat.")
        n_repeats = len(fold_labels.of_rows)
    return Splitting(
        fold_labels,
        None if clusters is None else Labels(as_groups("clusters", clusters, n)[0], n),
        None if segments is None else _as_labels("segments", segments, n, n_segments),
        n_repeats,
    )


def assign_folds(key: Array, splitting: Splitting, n: int) -> tuple[Array, list[Check]]:
    """The ``(repeats, n)`` fold labels, and the checks that they can be used."""
    folds, k = splitting.folds.of_rows, splitting.folds.count
    named = {name: getattr(splitting, name) for name in ("folds", "clusters", "segments")}
    checks = [
        Check(
            (labels.of_rows < 0) | (labels.of_rows >= labels.count),
            Status.BAD_INPUT,
            f"{name} must be labelled 0 to {labels.count - 1} when traced. Renumber them"
            + ("." if name == "clusters" else f" or raise n_{name}."),
        )
        for name, labels in named.items()
        if labels is not None and labels.of_rows is not None
    ]
    units = jnp.arange(n) if splitting.clusters is None else splitting.clusters.of_rows
    if folds is None:
        # Each run of k units gets one of every fold: balanced along the rows, and with no sort.
        turns = jax.random.randint(key, (splitting.n_repeats, n // k + 1), 0, k, jnp.int32)
        folds = (units + turns[:, units // k]) % k
    elif splitting.clusters is not None:
        first = jax.vmap(lambda row: jax.ops.segment_min(row, units, n)[units])(folds)
        message = "folds split a cluster. Give all rows of a cluster the same fold."
        checks.append(Check(first != folds, Status.BAD_INPUT, message))
    segments, n_segments = segments_of(splitting, n)
    sizes = jax.vmap(lambda row: jnp.zeros((n_segments, k), int).at[segments, row].add(1))(folds)
    starved = (sizes > 0) & (sizes.sum(axis=2, keepdims=True) - sizes < MIN_TRAINING_ROWS)
    message = (
        f"a fold leaves fewer than {MIN_TRAINING_ROWS} rows to train on. Every segment needs rows "
        "in at least two folds, and so at least two clusters."
    )
    return folds, [*checks, Check(starved, Status.BAD_INPUT, message)]


def segments_of(splitting: Splitting, n: int) -> tuple[Array, int]:
    """Each row's segment, and the most segments that there can be."""
    if splitting.segments is None:
        return jnp.zeros(n, jnp.int32), 1
    return splitting.segments.of_rows, splitting.segments.count


def _as_labels(
    name: str, value: ArrayLike, n: int, cap: int | None, *, stacked: bool = False
) -> Labels:
    """Folds or segments. Traced ones cannot be renumbered, so they must run from 0 to the cap."""
    if not isinstance(value, jax.core.Tracer):
        codes, count = as_groups(name, value, n, stacked=stacked)
        return Labels(codes, count)
    labels = one_per_row(name, value, n, stacked=stacked)
    codes = jnp.where(labels == jnp.round(labels), labels, -1).astype(jnp.int32)
    return Labels(codes, as_count(f"n_{name}", DEFAULT_LABEL_CAP if cap is None else cap))
