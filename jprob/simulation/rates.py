"""Rejection and coverage rates with exact binomial intervals."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from numpy.typing import NDArray

from jprob.core.options import import_extra
from jprob.simulation.result import SweepResult
from jprob.simulation.tables import as_text, entry_name, grid_columns, joined

if TYPE_CHECKING:
    import pandas as pd

TABLE_FIELDS = ("rate", "low", "high", "stderr", "n_events", "n_valid", "n_failed")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RateResult:
    """The rates of :func:`power` or :func:`coverage`.

    Each array has the grid's axes, then the outcome's own shape. If the function returns a dict of
    outcomes, each of the first seven fields is a dict with the same names.

    Attributes:
        rate: ``n_events / n_valid``; NaN where every replicate failed.
        low: The lower Clopper-Pearson limit, had no failed replicate been an event.
        high: The upper limit, had every failed replicate been one.
        stderr: The binomial standard error of ``rate``.
        n_events: The replicates that rejected, or covered.
        n_valid: The replicates that did not fail.
        n_failed: The replicates that gave NaN or a bad status.
        name: "rejection rate" or "coverage".
        nominal: The tests' level; ``None`` for coverage.
        confidence_level: That of ``low`` and ``high``.
        sweep: The replicates' p-values or intervals.
    """

    rate: Any
    low: Any
    high: Any
    stderr: Any
    n_events: Any
    n_valid: Any
    n_failed: Any
    name: str
    nominal: float | None
    confidence_level: float
    sweep: SweepResult

    @classmethod
    def of(
        cls,
        sweep: SweepResult,
        events: Any,
        failed: Any,
        *,
        name: str,
        nominal: float | None,
        confidence_level: float,
    ) -> Self:
        """Count ``events`` and ``failed``: matching pytrees of boolean arrays over the sweep."""
        axis, n = len(sweep.grid), sweep.n_replicates
        n_failed = jax.tree.map(lambda bad: bad.sum(axis), failed)
        n_events = jax.tree.map(lambda event, bad: (event & ~bad).sum(axis), events, failed)
        tail = (1 - confidence_level) / 2

        def each(formula: Callable[[Any, Any], Any]) -> Any:
            with np.errstate(invalid="ignore", divide="ignore"):
                return jax.tree.map(formula, n_events, n_failed)

        return cls(
            rate=each(lambda k, lost: k / (n - lost)),
            low=each(lambda k, lost: _lower_limit(k, n, tail)),
            high=each(lambda k, lost: 1 - _lower_limit(n - lost - k, n, tail)),
            stderr=each(lambda k, lost: np.sqrt(k * (1 - k / (n - lost))) / (n - lost)),
            n_events=n_events,
            n_valid=each(lambda k, lost: n - lost),
            n_failed=n_failed,
            name=name,
            nominal=nominal,
            confidence_level=confidence_level,
            sweep=sweep,
        )

    @property
    def grid(self) -> dict[str, NDArray[Any]]:
        """Each axis's labels."""
        return self.sweep.grid

    def by_outcome(self, field: str) -> dict[str, NDArray[Any]]:
        """A field as one array over the grid for each scalar outcome."""
        value = getattr(self, field)
        named = value if isinstance(value, Mapping) else {"": value}
        return {
            entry_name(str(name), index): np.asarray(array)[(..., *index)]
            for name, array in named.items()
            for index in np.ndindex(np.shape(array)[len(self.grid) :])
        }

    def to_pandas(self) -> "pd.DataFrame":
        """One row per grid point, and per ``outcome`` if there are several."""
        return import_extra("pandas", "store").DataFrame(self._table())

    def __repr__(self) -> str:
        level = "" if self.nominal is None else f" at level {self.nominal:g}"
        title = f"{self.name}{level}, with {100 * self.confidence_level:g}% limits"
        return f"{title}\n{as_text(self._table(('rate', 'low', 'high', 'n_valid', 'n_failed')))}"

    def _table(self, fields: tuple[str, ...] = TABLE_FIELDS) -> dict[str, NDArray[Any]]:
        outcomes = list(self.by_outcome("rate"))
        named = {} if outcomes == [""] else {"outcome": np.array(outcomes, object)}
        return joined(
            grid_columns(joined(self.grid, named)),
            {name: np.stack(list(self.by_outcome(name).values()), -1).ravel() for name in fields},
        )


def _lower_limit(k: NDArray[Any], n: int, tail: float) -> NDArray[Any]:
    """The rate at which ``k`` or more events in ``n`` trials have probability ``tail``."""
    from scipy.special import betaincinv

    return np.where(k > 0, betaincinv(np.maximum(k, 1), n - k + 1, tail), 0.0)[()]
