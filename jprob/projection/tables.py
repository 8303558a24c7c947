"""Rake a table of any rank to given margins."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jax import Array

from jprob.core import checks
from jprob.core.intake import ArrayLike, as_array
from jprob.core.kernel import kernel
from jprob.core.results import Result
from jprob.core.status import Check
from jprob.core.stopping import DEFAULT_MAX_ITER, Stopping, as_stopping
from jprob.projection.labels import aligned
from jprob.projection.layouts import Grid
from jprob.projection.raking import DEFAULT_TOL, Names, rake_cells


class RakedTable(Result):
    """A raked table.

    Attributes:
        table: The fitted table, on the scale of the margins.
        n_iter: The iterations used.
        error: The largest L1 error of a margin, as a fraction of the total.
    """

    table: Array
    n_iter: Array
    error: Array


def rake(
    table: ArrayLike,
    margins: Iterable[ArrayLike | None] | Mapping[Any, ArrayLike],
    *,
    tol: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    strict: bool = True,
) -> RakedTable:
    r"""Scale a table to given margins by iterative proportional fitting.

    .. math:: \arg\min_\pi \sum_c \pi_c \log(\pi_c / q_c) \quad \text{over tables with the margins}

    Odds ratios are kept, and zeros stay zero. Margins that cannot be met are an error that says
    why. Reference: Deming and Stephan (1940), Annals of Mathematical Statistics 11, 427-444.

    Args:
        table: Non-negative counts :math:`q`, with any number of axes.
        margins: The totals along each axis, or ``None`` to leave it free; or a dict from an axis,
            or a tuple of axes, to their joint totals. pandas margins are matched by label; an
            unlabelled table takes the labels 0, 1, ... in any order, and others only if sorted.
        tol: The L1 error of each margin over its total: by default 1e-5, or 1e-10 in float64.
        max_iter: The most iterations.
        strict: If false, an unfinished iterate is returned, with its status.

    Example:
        >>> np.asarray(jprob.rake([[1, 1], [1, 4]], [[30, 30], [30, 30]]).table).round(2)
        array([[20., 10.],
               [10., 20.]], dtype=float32)
    """
    cells = as_array("table", table)
    kept, totals, names = [], [], []
    for key, margin in _by_axes(margins, cells.ndim).items():
        name, axes = f"margins[{key!r}]", _as_axes(key, cells.ndim)
        values = as_array(name, aligned(name, margin, table, axes))
        if values.shape != (shape := tuple(cells.shape[axis] for axis in axes)):
            raise ValueError(f"{name} must have shape {shape}, as in table, got {values.shape}.")
        kept.append(tuple(sorted(axes)))
        totals.append((values.transpose(np.argsort(axes)) if len(axes) > 1 else values).ravel())
        names.append(name)
    return _rake.with_options(strict=strict)(
        cells,
        totals,
        as_stopping(tol, max_iter, DEFAULT_TOL),
        axes=tuple(kept),
        names=tuple(names),
    )


@kernel("rake", static=("axes", "names"))
def _rake(
    table: Array,
    margins: list[Array],
    stopping: Stopping,
    *,
    axes: tuple[tuple[int, ...], ...],
    names: tuple[str, ...],
) -> tuple[RakedTable, list[Check]]:
    levels = tuple(
        f"level {index[0] if len(index) == 1 else index} of {name}"
        for name, kept in zip(names, axes, strict=True)
        for index in np.ndindex(*(table.shape[axis] for axis in kept))
    )
    (cells, n_iter, error), failures = rake_cells(
        Grid(table.shape, axes), table, margins, stopping, Names("non-zero cell", names, levels)
    )
    return RakedTable(table=cells, n_iter=n_iter, error=error), checks.mass(table=table) + failures


def _by_axes(margins: Any, ndim: int) -> dict[Any, ArrayLike]:
    if not isinstance(margins, Mapping):
        margins = dict(enumerate(margins)) if np.iterable(margins) else {}
        if len(margins) != ndim:
            raise ValueError(
                f"margins must have one entry for each of the table's {ndim} axes, got "
                f"{len(margins)}. Use None for an axis that is free."
            )
    given = {key: margin for key, margin in margins.items() if margin is not None}
    if not given:
        raise ValueError("margins is empty: give the totals of at least one axis.")
    return given


def _as_axes(key: Any, ndim: int) -> tuple[int, ...]:
    axes = key if isinstance(key, tuple) else (key,)
    valid = {
        int(a) % ndim for a in axes if isinstance(a, numbers.Integral) and -ndim <= int(a) < ndim
    }
    if not axes or len(valid) != len(axes):
        raise ValueError(
            f"a key of margins must be an axis, or different axes, below {ndim}, got {key!r}."
        )
    return tuple(int(axis) % ndim for axis in axes)
