"""Figures of simulation results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jprob.core.options import as_choice, as_fraction
from jprob.plot.axes import axes_or_new, literal
from jprob.simulation import RateResult, SweepResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["sweep"]

# More curves than this cannot be told apart.
MAX_CURVES = 40
LINE_STYLES = ("-", "--", ":", "-.")
N_COLOURS = 10


def sweep(
    result: SweepResult | RateResult,
    *,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    nominal: float | None = None,
    confidence_level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw curves with error bands along one axis of a grid, one for each value of the others.

    A sweep's curve is the mean over the replicates that did not fail, with a Student t band. Rates
    are drawn with their own binomial limits. A cross marks each point where a replicate failed.

    Args:
        result: What ``sweep``, ``power`` or ``coverage`` returned.
        x: The grid axis along the bottom; by default the numeric one with the most values.
        y: The outputs or outcomes to draw, named as in the tables; by default all.
        nominal: The height of a reference line; by default the level of a power study.
        confidence_level: That of the band around a mean.
        ax: The axes to draw on; by default those of a new figure.

    Example:
        >>> def noisy_square(key, t):
        ...     return t**2 + jax.random.normal(key)
        >>> result = jprob.sweep(jax.random.key(0), noisy_square, {"t": [0, 1, 2]}, n_replicates=50)
        >>> jprob.plot.sweep(result).get_xlabel()
        't'
    """
    bands = _bands(result, as_fraction("confidence_level", confidence_level))
    names = list(bands) if y is None else [y] if isinstance(y, str) else list(y)
    names = [as_choice("y", name, bands) for name in names]
    grid = result.grid
    if not grid or not names:
        raise ValueError("a curve needs a grid with at least one axis, and at least one output.")
    x = max(grid, key=lambda name: (_is_numeric(grid[name]), len(grid[name]))) if x is None else x
    along = list(grid).index(as_choice("x", x, grid))
    others = {name: labels for name, labels in grid.items() if name != x}
    indices = list(np.ndindex(*map(len, others.values())))
    if len(names) * len(indices) > MAX_CURVES:
        raise ValueError(
            f"this would draw {len(names) * len(indices)} curves, over the limit of {MAX_CURVES}. "
            "Choose outputs with y=, or plot a part of result.to_pandas()."
        )

    ax = axes_or_new(ax)
    numeric = _is_numeric(grid[x])
    order = np.argsort(grid[x]) if numeric else np.arange(len(grid[x]))
    positions = grid[x][order] if numeric else order
    legend: list[tuple[Any, str]] = []
    crosses = None
    for number, (name, index) in enumerate((name, i) for name in names for i in indices):
        centre, low, high, failed = (np.moveaxis(a, along, -1)[index][order] for a in bands[name])
        parts = [name] * (len(names) > 1) + [
            f"{axis} = {_shown(labels[i])}"
            for (axis, labels), i in zip(others.items(), index, strict=True)
            if len(labels) > 1
        ]
        label = literal(", ".join(parts))
        style = LINE_STYLES[number // N_COLOURS] if numeric else "none"
        (line,) = ax.plot(positions, centre, marker="o", markersize=3, linestyle=style, label=label)
        if numeric and len(order) > 1:
            ax.fill_between(positions, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        else:
            ax.vlines(positions, low, high, color=line.get_color(), alpha=0.4, linewidth=4)
        legend += [(line, label)] * bool(label)
        if failed.any():
            # On the bottom edge, since a point where all failed has no height.
            where = positions[failed > 0]
            edge = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            (crosses,) = ax.plot(where, np.zeros(len(where)), "x", color=line.get_color(), **edge)

    if crosses is not None:
        n_failed = (result.sweep if isinstance(result, RateResult) else result).failed.sum()
        legend.append((crosses, f"failed replicates ({n_failed} in all)"))
    nominal = getattr(result, "nominal", None) if nominal is None else nominal
    if nominal is not None:
        ax.axhline(nominal, color="grey", linestyle="--", linewidth=0.8)
    if not numeric:
        ax.set_xticks(positions, [literal(label) for label in grid[x]])
    ax.set_xlabel(literal(x))
    mean = f"mean of {names[0]}" if len(names) == 1 else "mean"
    ax.set_ylabel(literal(result.name if isinstance(result, RateResult) else mean))
    if legend:
        ax.legend(*zip(*legend, strict=True), fontsize="small")
    return ax


def _bands(result: Any, confidence_level: float) -> dict[str, tuple[NDArray[Any], ...]]:
    """For each output: its centre, lower limit, upper limit and failures, over the grid."""
    if isinstance(result, RateResult):
        fields = [result.by_outcome(field) for field in ("rate", "low", "high", "n_failed")]
        return {name: tuple(field[name] for field in fields) for name in fields[0]}
    if not isinstance(result, SweepResult):
        raise ValueError(f"result must be from sweep, power or coverage: {type(result).__name__}.")
    from scipy.special import stdtrit

    t = stdtrit(np.sum(result.finished & ~result.failed, -1) - 1, (1 + confidence_level) / 2)
    return {
        name: (mean, mean - t * stderr, mean + t * stderr, result.failed.sum(-1))
        for name, (mean, stderr) in result.means().items()
    }


def _is_numeric(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind in "iuf"


def _shown(label: Any) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)
