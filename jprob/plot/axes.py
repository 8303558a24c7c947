"""Matplotlib is imported here, on first use, so that ``import jprob`` does not need it."""

from typing import TYPE_CHECKING

from jprob.core.options import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_or_new(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def literal(text: object) -> str:
    """A user's label, escaped so that Matplotlib does not read dollar signs as mathematics."""
    return str(text).replace("$", r"\$")
