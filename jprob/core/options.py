"""Validate keys and the options that are fixed at compile time."""

import importlib
import numbers
from collections.abc import Collection
from types import ModuleType
from typing import Any

import jax
from jax import Array


def as_key(key: Any) -> Array:
    """A single typed random key, from ``jax.random.key`` or ``jax.random.PRNGKey``."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        if key.shape == ():
            return key
    elif dtype == "uint32" and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    got = f"an array of shape {key.shape}" if dtype is not None else f"a {type(key).__name__}"
    raise ValueError(f"key must be one random key, such as jax.random.key(0), got {got}.")


def as_count(name: str, value: Any, *, minimum: int = 1) -> int:
    """A Python integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an untraced integer >= {minimum}, got {value!r}.")
    return int(value)


def as_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of a fixed set of names."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def as_fraction(name: str, value: Any) -> float:
    """A Python float strictly between 0 and 1, such as a confidence level."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be an untraced number between 0 and 1, got {value!r}.")
    return float(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {error.name}, from jprob's {extra!r} extra. In a clone of jprob, run: "
            f'pip install ".[{extra}]"'
        ) from error
