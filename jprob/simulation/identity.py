"""What makes two sweeps the same, so that results of different ones are never mixed."""

import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jprob.core.intake import float_type
from jprob.core.memory import get_memory_budget
from jprob.simulation.grid import Axis, key_text
from jprob.simulation.ledger import Ledger
from jprob.simulation.program import Program, array_digest, digest

# In the order in which a difference is reported: a new precision changes the function too.
IDENTITY_FIELDS = ("key", "precision", "grid", "function", "outputs")


def identify(
    key: Array, ledger: Ledger, programs: Sequence[Program], version: str | None
) -> dict[str, Any]:
    """A JSON object with the identity's fields, and the settings that may explain a difference."""
    return {
        "key": key_text(key),
        "precision": float_type().name,
        "grid": [[axis.name, _axis_digest(axis)] for axis in ledger.grid.axes],
        "function": version or digest([program.fingerprint() for program in programs])[:32],
        "outputs": [[name, x.dtype.name, list(x.shape[1:])] for name, x in ledger.columns.items()],
        "settings": {"jax": jax.__version__, "memory budget": get_memory_budget()},
    }


def identity_text(identity: dict[str, Any]) -> str:
    """Equal for identities that have no difference."""
    return json.dumps([identity[field] for field in IDENTITY_FIELDS])


def difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """In words, the first way in which a stored sweep is not the wanted one."""
    field = next((name for name in IDENTITY_FIELDS if stored[name] != wanted[name]), None)
    if field is None:
        return None
    old, new = stored[field], wanted[field]
    if field == "grid":
        changed = dict.fromkeys(axis[0] for axis in old + new if (axis in old) != (axis in new))
        return f"another grid: {', '.join(changed) or 'the order of the axes'} changed"
    if field != "function":
        return f"{'other' if field == 'outputs' else 'another'} {field}: {old}, not {new}"
    moved = "".join(
        f"; the {name} setting was {value}, and is {wanted['settings'].get(name)}"
        for name, value in stored["settings"].items()
        if value != wanted["settings"].get(name)
    )
    return (
        f"another function: its code, an array that it reads or a library changed{moved}. If you "
        f"are sure that it computes the same, pass version={old!r}"
    )


def _axis_digest(axis: Axis) -> str:
    """A label can stand for any value, so traced values count too. Static ones are in the trace."""
    values = [array_digest(axis.values)] if isinstance(axis.values, np.ndarray) else []
    return digest([axis.labels.dtype.kind, json.dumps(axis.texts), *values])[:32]
