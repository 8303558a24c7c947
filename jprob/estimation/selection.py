"""Pick components of the flattened parameters by name or by position."""

import numbers
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.intake import ArrayLike, as_array

# A position, a component's name such as "w[2]", or a whole array's name such as "w".
Component: TypeAlias = int | str
Null: TypeAlias = Mapping[Component, ArrayLike]

MAX_NAMES_SHOWN = 8


def as_positions(
    components: Component | Sequence[Component], names: tuple[str, ...]
) -> tuple[int, ...]:
    """The distinct flat positions of some components, in the order given."""
    several = [components] if isinstance(components, str | numbers.Integral) else components
    positions = [p for component in several for p in _positions_of(component, names)]  # type: ignore[union-attr]
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"choose at least one component and none twice, got {components!r}.")
    return tuple(positions)


def as_null(null: Null, names: tuple[str, ...]) -> tuple[tuple[int, ...], list[Array]]:
    """The positions that a hypothesis fixes, and their values as one vector for each key."""
    if not isinstance(null, Mapping):
        raise ValueError(f"null must map components to values, as in {{{names[-1]!r}: 0.0}}.")
    values = []
    for component, given in null.items():
        value, count = as_array("null", given), len(_positions_of(component, names))
        if value.size not in (1, count):
            raise ValueError(f"null gives {value.size} values to the {count} of {component!r}.")
        module = np if isinstance(value, np.ndarray) else jnp
        values.append(module.broadcast_to(value.reshape(-1), count))
    return as_positions(list(null), names), values


def _positions_of(component: object, names: tuple[str, ...]) -> list[int]:
    if isinstance(component, numbers.Integral) and not isinstance(component, bool):
        if -len(names) <= int(component) < len(names):
            return [int(component) % len(names)]
    elif isinstance(component, str):
        if names.count(component) > 1:
            raise ValueError(f"several components are named {component!r}; give a position.")
        if component in names:
            return [names.index(component)]
        prefixes = (f"{component}[", f"{component}.")
        if found := [i for i, name in enumerate(names) if name.startswith(prefixes)]:
            return found
    shown = ", ".join(names[:MAX_NAMES_SHOWN]) + ", ..." * (len(names) > MAX_NAMES_SHOWN)
    raise ValueError(f"there is no component {component!r}; the {len(names)} are {shown}.")
