"""The base of every result type: a frozen pytree that carries a status and prints readably."""

import dataclasses
from typing import Any, dataclass_transform

import jax
import numpy as np
from jax import Array

from jprob.core.status import Status

# Longer arrays print as their shape.
MAX_PRINTED_ENTRIES = 8


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _FrozenPytree:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)(cls)
        jax.tree_util.register_dataclass(cls)


class Result(_FrozenPytree):
    """Subclasses are frozen keyword-only dataclasses, registered as pytrees.

    Attributes:
        status: A :class:`Status` as an integer array, filled in by the kernel's wrapper.
    """

    status: Array = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        fields = [f.name for f in dataclasses.fields(self) if f.repr and f.name != "status"]
        lines = [
            f"{name}={_describe(getattr(self, name))}"
            for name in fields
            if getattr(self, name) is not None
        ]
        body = "".join(f"  {line},\n" for line in [*lines, f"status={_name(self.status)}"])
        return f"{type(self).__name__}(\n{body})"


def static_field(**options: Any) -> Any:
    """A result field that is not an array: hashable, and left alone by transformations."""
    return dataclasses.field(metadata={"static": True}, **options)


def _is_concrete(value: Any) -> bool:
    return isinstance(value, Array | np.ndarray) and not isinstance(value, jax.core.Tracer)


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_describe(item)}" for key, item in value.items()) + "}"
    if not _is_concrete(value):
        return repr(value)
    if value.size > MAX_PRINTED_ENTRIES or value.ndim > 1:
        return f"<{value.dtype}{list(value.shape)}>"
    return np.array2string(
        np.asarray(value), separator=", ", formatter={"float_kind": "{:.6g}".format}
    )


def _name(status: Any) -> str:
    if not _is_concrete(status) or not np.issubdtype(status.dtype, np.integer):
        return repr(status)
    if status.ndim == 0:
        return Status(int(status)).name
    codes, counts = np.unique(np.asarray(status), return_counts=True)
    tally = (f"{count} {Status(code).name}" for code, count in zip(codes, counts, strict=True))
    return f"<{', '.join(tally)}>"
