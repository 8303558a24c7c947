"""What the offline change detectors return."""

import dataclasses
import itertools
from typing import Any

import numpy as np
from jax import Array

from jprob.change.components import names_of
from jprob.core.results import Result, static_field


class _ChangeEvidence(Result):
    statistic: Array
    pvalue: Array
    threshold: Array
    lags: Array
    components: Array = dataclasses.field(repr=False)
    statistic_path: Array = dataclasses.field(repr=False)
    candidates: range = static_field(repr=False)
    sketch: int | None = static_field(default=None)
    labels: Any = static_field(default=(), repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each watched component, in the order of ``components``."""
        return names_of(self.labels)

    @property
    def splits(self) -> np.ndarray:
        """The number of rows before each candidate split, which is the paths' horizontal axis."""
        return np.asarray(self.candidates)

    def _changed_names(self, ndim: int) -> list[tuple[str, ...]]:
        if self.components.ndim != ndim:
            raise ValueError("this result is a batch. Pick one lane with jax.tree.map first.")
        names = self.names
        masks = np.asarray(self.components).reshape(-1, len(names))
        return [tuple(itertools.compress(names, mask)) for mask in masks]


class ChangeTestResult(_ChangeEvidence):
    """A test for one change.

    Attributes:
        statistic: The largest value of ``statistic_path``.
        pvalue: Of the hypothesis that nothing changed.
        threshold: The test rejects at its ``level`` when the statistic is above this.
        lags: The order of the autoregression that allowed for dependence; 0 if there was none.
        location: The number of rows before the most likely change, significant or not.
        components: A mask of the watched components that changed; none unless the test rejects.
        path: R(τ, all) at each of ``splits``, with no autoregression.
        statistic_path: The chosen statistic at each of ``splits``.
        null_distribution: The bootstrap's statistics, or ``None`` for the published thresholds.
        rank: The number of directions in which the scores vary.
        sketch: The width of the sketch, or ``None`` if none was used.
    """

    location: Array
    path: Array
    null_distribution: Array | None
    rank: Array

    @property
    def component_names(self) -> tuple[str, ...]:
        """The names of the components that changed."""
        return self._changed_names(1)[0]


class ChangesResult(_ChangeEvidence):
    """Any number of changes. Under ``jit`` or ``vmap`` the arrays are padded to ``max_changes``.

    Attributes:
        locations: The number of rows before each change, in order; padded with -1.
        n_changes: How many there are.
        components: For each change, a mask of the watched components that changed.
        statistic: The largest value of ``statistic_path``.
        pvalue: Of the hypothesis that there is no change at all.
        threshold: What the statistic has to exceed for a first change.
        lags: The order of the autoregression that allowed for dependence; 0 if there was none.
        statistic_path: The best window's statistic at each of ``splits``, before any change is
            taken out.
        sketch: The width of the sketch, or ``None`` if none was used.
    """

    locations: Array
    n_changes: Array

    @property
    def component_names(self) -> tuple[tuple[str, ...], ...]:
        """For each change, the names of the components that changed."""
        return tuple(self._changed_names(2)[: max(int(self.n_changes), 0)])
