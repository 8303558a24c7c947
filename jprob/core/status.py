"""The one way to fail: kernels list checks; a concrete failure raises, a traced one gives NaN."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jprob.core.reductions import anywhere


class Status(enum.IntEnum):
    """How a computation ended. Results hold it as an integer array, so it passes through ``vmap``.

    Example:
        >>> jprob.Status(2).name
        'NOT_CONVERGED'
    """

    OK = 0
    BAD_INPUT = 1
    NOT_CONVERGED = 2
    NO_SOLUTION = 3
    LOW_PRECISION = 4


class NumericalError(ArithmeticError):
    """The input was valid, but no trustworthy answer was reached; ``status`` says why."""

    def __init__(self, message: str, status: Status = Status.NOT_CONVERGED) -> None:
        super().__init__(message)
        self.status = status


@dataclasses.dataclass(frozen=True)
class Check:
    """One thing that can go wrong in a kernel.

    Attributes:
        failed: Boolean; the check fails if any entry is true. Write it so that NaN fails.
        status: What the failure is reported as.
        message: The cause and the remedy; a ``str.format`` template if there are ``details``.
        details: Scalars for the template, as ``{0:.2g}``. An integer can pick a name from
            ``labels``, as ``{0}``.
        labels: If given, the first detail is an index into it and is shown as that label.
    """

    failed: ArrayLike
    status: Status
    message: str
    details: tuple[ArrayLike, ...] = ()
    labels: tuple[str, ...] = ()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Verdict:
    """The first failed check of a kernel, packed so that the host reads a single array."""

    # Entry 0 is the failed check's position, counted from 1, or 0; its details follow.
    report: Array
    # Per check: its status, message, number of details and labels.
    checks: tuple[tuple[Status, str, int, tuple[str, ...]], ...] = dataclasses.field(
        metadata={"static": True}
    )

    @classmethod
    def of(cls, checks: Sequence[Check]) -> Self:
        """Find the first failure. Bad input comes first, since it explains any later failure."""
        checks = sorted(checks, key=lambda check: check.status != Status.BAD_INPUT)
        width = 1 + max((len(check.details) for check in checks), default=0)
        report = jnp.zeros(width)
        for position, check in reversed(list(enumerate(checks, start=1))):
            entries = [position, *jax.lax.stop_gradient(check.details)]
            row = jnp.array(entries + [0] * (width - len(entries)), report.dtype)
            report = jnp.where(anywhere(check.failed)[0], row, report)
        described = tuple((c.status, c.message, len(c.details), c.labels) for c in checks)
        # Integer bits stay concrete under eager differentiation, where floats may be traced.
        bits = jnp.int64 if report.dtype == jnp.float64 else jnp.int32
        return cls(jax.lax.bitcast_convert_type(report, bits), described)

    @property
    def status(self) -> Array:
        """The status as an int32 scalar."""
        position = jax.lax.bitcast_convert_type(self.report[0], self._float_type).astype(jnp.int32)
        return jnp.array([Status.OK, *(check[0] for check in self.checks)], jnp.int32)[position]

    def raise_if_concrete(self, function: str, *, strict: bool) -> None:
        """Raise the failure, if there is one and it can be read now."""
        if isinstance(self.report, jax.core.Tracer):
            return
        report = np.asarray(self.report)
        if not report[0]:
            return
        position, *values = report.view(self._float_type).tolist()
        status, message, n_details, labels = self.checks[int(position) - 1]
        if not is_fatal(status, strict=strict):
            return
        if labels:
            values[0] = labels[int(values[0])]
        message = f"{function}: {message.format(*values) if n_details else message}"
        raise ValueError(message) if status == Status.BAD_INPUT else NumericalError(message, status)

    @property
    def _float_type(self) -> str:
        return f"float{8 * self.report.dtype.itemsize}"


def is_fatal(status: Any, *, strict: bool) -> Any:
    """Whether a status voids the answer. ``strict=False`` accepts an unfinished iterate."""
    if strict:
        return status != Status.OK
    return (status == Status.BAD_INPUT) | (status == Status.NO_SOLUTION)


def voided(tree: Any, failed: Array) -> Any:
    """Turn floats into NaN, signed integers into -1 and booleans into False where ``failed``."""

    def void(leaf: Any) -> Any:
        leaf = jnp.asarray(leaf)
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            # A product, because `where(failed, nan, leaf)` would have a plausible zero gradient.
            return leaf * jnp.where(failed, jnp.nan, 1).astype(leaf.dtype)
        if jnp.issubdtype(leaf.dtype, jnp.signedinteger):
            return jnp.where(failed, -1, leaf)
        return leaf & ~failed if leaf.dtype == bool else leaf

    return jax.tree.map(void, tree)
