"""Rake the weights of survey rows to known population totals."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core import checks
from jprob.core.intake import ArrayLike, as_array, as_numbers, as_weights
from jprob.core.kernel import kernel
from jprob.core.labels import is_pandas, refuse_reordered_rows
from jprob.core.results import Result
from jprob.core.status import Check, Status
from jprob.core.stopping import DEFAULT_MAX_ITER, Stopping, as_stopping
from jprob.core.units import divide, probabilities, unit_of
from jprob.projection.labels import codes_of, is_labelled
from jprob.projection.layouts import Grid, Rows, ratio
from jprob.projection.raking import DEFAULT_TOL, Names, rake_cells

# A cell of a dense table costs about this fraction of a row, which needs gathers and scatters.
CELLS_PER_ROW = 2


class RakedWeights(Result):
    """Raked survey weights.

    Attributes:
        weights: One per row. They sum to the targets' total.
        ess: Kish's effective sample size, (Σ w)² / Σ w².
        n_iter: The iterations used.
        error: The largest L1 error of a margin, as a fraction of the total.
    """

    weights: Array
    ess: Array
    n_iter: Array
    error: Array


def rake_weights(
    categories: Any,
    targets: Any,
    *,
    weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    strict: bool = True,
) -> RakedWeights:
    r"""Adjust the weights of survey rows so that each variable has its population totals.

    .. math:: w_i = d_i \prod_k a_k(\text{level of row } i \text{ in variable } k)

    These are the weights nearest to the design weights :math:`d` in Kullback-Leibler divergence.
    Reference: Deville and Särndal (1992), Journal of the American Statistical Association 87.

    Args:
        categories: Each row's levels: shape ``(n,)`` or ``(n, k)``, a DataFrame, or a dict of
            columns.
        targets: The totals of each variable, in a list, or in a dict by column name. Totals in
            an array belong to the codes 0, 1, ...; in a dict or a Series, to its labels. A single
            column's totals need no list.
        weights: The design weights; equal by default.
        tol: The L1 error of each margin over its total: by default 1e-5, or 1e-10 in float64.
        max_iter: The most iterations.
        strict: If false, an unfinished iterate is returned, with its status.

    Example:
        >>> raked = jprob.rake_weights(["f", "f", "m", "m"], {"f": 2, "m": 6}, weights=[1, 3, 2, 2])
        >>> np.asarray(raked.weights).round(3).tolist()
        [0.5, 1.5, 3.0, 3.0]
    """
    codes, margins, variables, labels = [], [], [], []
    given = {f"variable {key!r}": pair for key, pair in _variables(categories, targets).items()}
    refuse_reordered_rows({name: pair[0] for name, pair in given.items()} | {"weights": weights})
    for name, (column, totals) in given.items():
        if np.ndim(column) != 1:
            raise ValueError(f"{name} must be one column, got shape {np.shape(column)}.")
        levels = None
        if is_labelled(totals):
            levels, totals = [label for label, _ in totals.items()], [t for _, t in totals.items()]
            column = codes_of(name, column, levels)
        margins.append(as_array(f"the target of {name}", totals, ndim=1))
        codes.append(as_array(f"{name}, whose targets have no labels,", column))
        variables.append(name)
        labels.append(levels and tuple(map(repr, levels)))
    if len(lengths := {len(column) for column in codes}) > 1:
        raise ValueError(f"the columns of categories must have one length, got {sorted(lengths)}.")
    return _rake_weights.with_options(strict=strict)(
        codes,
        margins,
        as_weights("weights", weights, len(codes[0])),
        as_stopping(tol, max_iter, DEFAULT_TOL),
        variables=tuple(variables),
        labels=tuple(labels),
    )


@kernel("rake_weights", static=("variables", "labels"))
def _rake_weights(
    columns: list[Array],
    margins: list[Array],
    weights: Array | None,
    stopping: Stopping,
    *,
    variables: tuple[str, ...],
    labels: tuple[Any, ...],
) -> tuple[RakedWeights, list[Check]]:
    n, sizes = len(columns[0]), tuple(map(len, margins))
    codes = [jnp.clip(c.astype(jnp.int32), 0, k - 1) for c, k in zip(columns, sizes, strict=True)]
    design = jnp.ones_like(columns[0]) if weights is None else divide(weights, unit_of(weights))
    levels = tuple(
        f"level {label} of {variable}"
        for variable, own, size in zip(variables, labels, sizes, strict=True)
        for label in own or range(size)
    )
    names = Names("row with weight", tuple(f"the target of {v}" for v in variables), levels)
    if math.prod(sizes) <= CELLS_PER_ROW * n:
        rows = Rows([jnp.ravel_multi_index(codes, sizes, mode="clip")], (math.prod(sizes),))
        table = rows.total(design, 0).reshape(sizes)
        grid = Grid(sizes, tuple((axis,) for axis in range(len(sizes))))
        raked, failures = rake_cells(grid, table, margins, stopping, names)
        fitted = design * rows.spread(ratio(raked.cells, table).ravel(), 0)
    else:
        raked, failures = rake_cells(Rows(codes, sizes), design, margins, stopping, names)
        fitted = raked.cells
    ess = 1 / jnp.sum(probabilities(fitted, n) ** 2)
    result = RakedWeights(weights=fitted, ess=ess, n_iter=raked.n_iter, error=raked.error)
    inputs = [*checks.mass(weights=weights), _code_check(columns, codes, variables)]
    return result, inputs + failures


def _code_check(columns: list[Array], codes: list[Array], variables: tuple[str, ...]) -> Check:
    wrong = [
        column != code.astype(column.dtype) for column, code in zip(columns, codes, strict=True)
    ]
    failed = jnp.stack([jnp.any(rows) for rows in wrong])
    return Check(
        failed,
        Status.BAD_INPUT,
        "{0} has a code that is NaN, not finite or without a target. An array of k targets "
        "belongs to the codes 0 to k - 1; for other levels, give the targets in a dict.",
        (jnp.argmax(failed),),
        variables,
    )


def _variables(categories: Any, targets: Any) -> dict[Any, tuple[Any, Any]]:
    """Each variable's column and totals, under its name."""
    columns = _columns(categories)
    if not (is_labelled(targets) or np.iterable(targets)) or len(targets) == 0:
        raise ValueError("targets is empty: it must hold the totals of at least one variable.")
    entries = dict(targets.items() if is_labelled(targets) else enumerate(targets))
    first = next(iter(entries.values()))
    if not (is_labelled(first) or np.iterable(first)):
        entries = {0: targets}
    elif is_labelled(targets):
        if missing := [key for key in entries if key not in columns]:
            raise ValueError(f"targets names {missing}, but categories has {list(columns)}.")
        return {key: (columns[key], totals) for key, totals in entries.items()}
    if len(entries) != len(columns):
        raise ValueError(
            f"categories has {len(columns)} columns, one per variable, but targets has the "
            f"totals of {len(entries)}."
        )
    return dict(zip(columns, zip(columns.values(), entries.values(), strict=True), strict=True))


def _columns(categories: Any) -> dict[Any, Any]:
    if isinstance(categories, Mapping) or (is_pandas(categories) and categories.ndim == 2):
        return dict(categories.items())
    if is_pandas(categories):
        return {0 if categories.name is None else categories.name: categories}
    if not isinstance(categories, jax.Array | np.ndarray):
        # Objects, because NumPy would turn the numbers of a mixed list into text.
        categories = np.asarray(categories, object)
    if categories.ndim not in (1, 2) or categories.size == 0:
        as_numbers("categories", categories)
        raise ValueError(f"categories must have shape (n,) or (n, k), got {categories.shape}.")
    if not isinstance(categories, jax.core.Tracer):
        categories = np.asarray(categories)
    return {0: categories} if categories.ndim == 1 else dict(enumerate(categories.T))
