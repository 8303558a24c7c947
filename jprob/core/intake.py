"""Turn users' lists, DataFrames and arrays into float arrays of the right shape.

Shapes are checked here. Values are checked in the kernel, by `jprob.core.checks`. Host data stays
in NumPy, since handing it straight to a jitted kernel is the cheapest way onto the device.
"""

import math
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jprob.core.centring import is_wide_integer, minus, typical_row
from jprob.core.labels import (
    refuse_reordered_columns,
    refuse_reordered_rows,
    refuse_unreadable_column,
)
from jprob.core.status import NumericalError, Status

# Anything that NumPy or JAX can read as an array of real numbers, pandas objects included.
ArrayLike: TypeAlias = Any

REAL_KINDS = frozenset("biuf")
# A column whose whole range is fewer rounding errors than this has lost its detail.
MIN_RANGE_ULPS = 200
FLOAT32_EPS = float(np.finfo(np.float32).eps)
# Rows that are read to clear a column of that suspicion.
SPOT_CHECK_ROWS = 16
# A range below this fraction of a column's size is float64's own rounding of a constant.
CONSTANT_RANGE = 1e-14
# A Python number within this factor of 1 needs no check of its range.
PLAIN_MAGNITUDE = 1e18
# JAX uses host memory that starts at a multiple of this without copying it.
ALIGNMENT = 64
# Smaller arrays are copied faster than they are aligned.
MIN_ALIGNED_ENTRIES = 2**15


def float_type() -> np.dtype:
    """The working precision: float32, or float64 once ``jax_enable_x64`` is set."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def as_numbers(name: str, value: ArrayLike) -> Array | NDArray[Any]:
    """A non-empty array of real numbers in its own dtype, so that nothing is rounded yet."""
    if type(value) is np.ndarray and value.dtype.kind in REAL_KINDS and value.size:
        return value
    if isinstance(value, list | tuple) and _holds_tracer(value):
        value = jnp.asarray(value)
    array = value if isinstance(value, Array) else _on_host(name, value)
    # The first test is the quick one; the second knows bfloat16.
    if getattr(array.dtype, "kind", "") not in REAL_KINDS and not jnp.issubdtype(
        array.dtype, jnp.floating
    ):
        refuse_unreadable_column(name, value)
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}.")
    return array


def as_array(name: str, value: ArrayLike, *, ndim: int | None = None) -> Array:
    """A float array, with ``ndim`` axes if that is given."""
    array = as_numbers(name, value)
    if ndim is not None and array.ndim != ndim:
        wanted = "be a single number" if ndim == 0 else f"have {ndim} ax{'ie'[ndim > 1]}s"
        raise ValueError(f"{name} must {wanted}, got shape {array.shape}.")
    return _narrowed(name, array)


def as_scalar(name: str, value: ArrayLike) -> Array:
    """A float scalar that may be traced."""
    if type(value) in (float, int) and 1 / PLAIN_MAGNITUDE < abs(value or 1) < PLAIN_MAGNITUDE:
        return cast(Array, np.array(value, float_type()))
    return as_array(name, value, ndim=0)


def as_optional_scalar(name: str, value: ArrayLike | None) -> Array | None:
    """A float scalar, or ``None`` where the kernel is to choose a default."""
    return None if value is None else as_scalar(name, value)


def as_weights(name: str, value: ArrayLike | None, n: int) -> Array | None:
    """One weight per row, not yet normalised; ``None`` stays ``None``."""
    if value is None:
        return None
    weights = as_array(name, value)
    if weights.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} must have shape ({n},), one per row, got {weights.shape}.")
    return weights if weights.ndim == 1 else weights.reshape(n)


def as_points(name: str, value: ArrayLike, *, centre: bool = False) -> Array:
    """An ``(n, d)`` float array; ``(n,)`` means ``(n, 1)``.

    With ``centre``, for quantities that ignore shifts, host data is moved to the origin before it
    is rounded to the working precision.
    """
    points = _as_rows(name, value)
    if not centre:
        refuse_rounded(name, points)
    elif isinstance(points, np.ndarray):
        points = minus(points, typical_row(points), float_type())
    elif is_wide_integer(points):
        points = minus(points, points[0], float_type())
    return _narrowed(name, points)


def as_paired(x: ArrayLike, y: ArrayLike, *, centre: tuple[bool, bool]) -> tuple[Array, Array]:
    """Two variables observed together, row by row; each is centred on its own, if asked."""
    refuse_reordered_rows({"x": x, "y": y})
    x, y = as_points("x", x, centre=centre[0]), as_points("y", y, centre=centre[1])
    if len(x) != len(y):
        raise ValueError(f"x and y must have one row per pair, got {len(x)} and {len(y)} rows.")
    return x, y


def as_clouds(
    clouds: dict[str, ArrayLike], *, centre: bool, weights: dict[str, ArrayLike] | None = None
) -> tuple[list[Array], Array]:
    """Samples in one space. With ``centre``, all move by one shift before they are rounded.

    Args:
        clouds: The samples by name.
        centre: Whether the quantity ignores a common shift.
        weights: Row weights under the samples' names, so that padding does not set the shift.

    Returns:
        The ``(n, d)`` float arrays, and the ``(d,)`` origin that was subtracted from them.
    """
    rows = {name: _as_rows(name, cloud) for name, cloud in clouds.items()}
    if len({points.shape[1] for points in rows.values()}) > 1:
        shapes = ", ".join(f"{name} has shape {points.shape}" for name, points in rows.items())
        raise ValueError(f"the samples must have the same number of columns, but {shapes}.")
    refuse_reordered_columns(clouds)
    weights = {name: own for name, own in (weights or {}).items() if own is not None}
    for name, own in weights.items():
        refuse_reordered_rows({name: clouds[name], f"{name}_weights": own})
    on_host = [name for name, points in rows.items() if isinstance(points, np.ndarray)]
    origin = np.zeros(next(iter(rows.values())).shape[1], float_type())
    if not centre:
        for name, points in rows.items():
            refuse_rounded(name, points)
    elif not on_host and all(map(is_wide_integer, rows.values())):
        origin = next(iter(rows.values()))[0]  # type: ignore[assignment]
        rows = {name: minus(points, origin, float_type()) for name, points in rows.items()}
    elif on_host:
        own = weights.get(on_host[0])
        origin = typical_row(np.asarray(rows[on_host[0]]), None if _holds_tracer([own]) else own)
        # Floats on a device can only move by a rounded shift.
        if len(on_host) < len(rows) and not all(map(is_wide_integer, rows.values())):
            origin = origin.astype(float_type())
        rows = {name: minus(points, origin, float_type()) for name, points in rows.items()}
    return [_narrowed(name, points) for name, points in rows.items()], _narrowed("x", origin)


def refuse_rounded(name: str, array: Array | NDArray[Any]) -> None:
    """Refuse host data that cannot be centred, if rounding it would erase a column's spread."""
    if not isinstance(array, np.ndarray) or array.ndim == 0 or float_type() == np.float64:
        return
    if array.dtype.kind == "f" and array.dtype.itemsize <= 4:
        return
    if array.ndim == 1:  # Two entries clear most vectors, and Python compares them fastest.
        one, other = array.item(0), array.item(-1)
        if abs(other - one) >= MIN_RANGE_ULPS * FLOAT32_EPS * abs(one):
            return
    rows = array.reshape(len(array), -1)
    with np.errstate(invalid="ignore", over="ignore"):
        first = rows[0].astype(float)
        least_range = MIN_RANGE_ULPS * FLOAT32_EPS * abs(first)
        suspects = abs(rows[:SPOT_CHECK_ROWS] - first).max(axis=0) < least_range
        if not suspects.any():
            return
        rows = rows[:, suspects]
        # Whole numbers below 2**24, for example, are not rounded at all.
        rounded = (rows.astype(np.float32) != rows).any(axis=0)
        if not rounded.any():
            return
        spread = np.ptp(rows.astype(float), axis=0)
    varies = spread > CONSTANT_RANGE * abs(first[suspects])
    if np.any(rounded & varies & (spread < least_range[suspects])):
        raise NumericalError(
            f"a column of {name} varies too little, next to its distance from zero, for float32. "
            "Centre it, or use float64 by setting jax_enable_x64.",
            Status.LOW_PRECISION,
        )


def _holds_tracer(values: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def _on_host(name: str, value: ArrayLike) -> NDArray[Any]:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Drop or impute them.")
    try:
        array = np.asarray(value)
        # Mixed and nullable DataFrame columns arrive as objects.
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        refuse_unreadable_column(name, value)
        raise ValueError(
            f"{name} must be a rectangular array of numbers with none missing: {error}"
        ) from error


def _as_rows(name: str, value: ArrayLike) -> Array | NDArray[Any]:
    array = as_numbers(name, value)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n,) or (n, d), got {array.shape}.")
    if is_wide_integer(array) and not isinstance(array, jax.core.Tracer):
        array = np.asarray(array)  # On the host it is centred exactly.
    return array.reshape(-1, 1) if array.ndim == 1 else array


def _narrowed(name: str, array: Array | NDArray[Any]) -> Array:
    dtype = float_type()
    if not isinstance(array, np.ndarray):
        # A weakly typed array would compile the kernel a second time.
        return array.astype(dtype) if array.dtype != dtype or array.weak_type else array
    if array.dtype == dtype:
        return cast(Array, array)
    narrowed = _empty(array.shape, dtype)
    try:
        with np.errstate(over="raise", under="raise"):
            narrowed[...] = array
    except FloatingPointError:
        # Beside large entries, a tiny one may as well be zero.
        largest, limits = (
            np.max(np.abs(array), initial=0, where=np.isfinite(array)),
            np.finfo(dtype),
        )
        if not limits.tiny <= largest <= limits.max:
            raise ValueError(
                f"{name} has magnitude {largest:.3g}, outside the range of {dtype}. "
                "Change its units or set jax_enable_x64."
            ) from None
        with np.errstate(under="ignore"):
            narrowed[...] = array
    return cast(Array, narrowed)


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> NDArray[Any]:
    if (size := math.prod(shape)) < MIN_ALIGNED_ENTRIES:
        return np.empty(shape, dtype)
    memory = np.empty(size + ALIGNMENT, dtype)
    start = -memory.ctypes.data % ALIGNMENT // dtype.itemsize
    return memory[start : start + size].reshape(shape)
