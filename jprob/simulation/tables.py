"""Lay arrays over a grid out as tidy columns, and print such columns."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_PRINTED_ROWS = 60


def grid_columns(axes: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """One row per combination of the axes' labels, in row-major order."""
    shape = tuple(map(len, axes.values()))
    positions = np.indices(shape).reshape(len(shape), math.prod(shape))
    return {name: axes[name][index] for name, index in zip(axes, positions, strict=True)}


def scalar_columns(columns: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Split each column of arrays into one column per entry, named like ``params[0]``."""
    split = {
        entry_name(name, index): column[(slice(None), *index)]
        for name, column in columns.items()
        for index in np.ndindex(column.shape[1:])
    }
    if len(split) < sum(math.prod(column.shape[1:]) for column in columns.values()):
        raise ValueError(f"one of the outputs {list(columns)} is named like an entry of another.")
    return split


def entry_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{','.join(map(str, index))}]" if index else name


def joined(*parts: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Columns side by side. A later one gets a trailing underscore if its name is taken."""
    table: dict[str, NDArray[Any]] = {}
    for part in parts:
        for name, column in part.items():
            while name in table:
                name += "_"
            table[name] = column
    return table


def as_text(columns: Mapping[str, NDArray[Any]]) -> str:
    """An aligned table of the first rows."""
    cells = [
        [
            name,
            *(
                f"{x:.4g}" if isinstance(x, float) else str(x)
                for x in column[:MAX_PRINTED_ROWS].tolist()
            ),
        ]
        for name, column in columns.items()
    ]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    lines = ["  ".join(row) for row in zip(*padded, strict=True)]
    hidden = len(next(iter(columns.values()))) - MAX_PRINTED_ROWS
    return "\n".join(lines + [f"... and {hidden} more rows"] * (hidden > 0))
