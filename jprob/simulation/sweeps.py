"""Run a function over a grid, many times at each point."""

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jprob.core.options import as_count, as_key
from jprob.simulation.chunks import ChunkRunner, compile_chunks
from jprob.simulation.dispatch import run_batches
from jprob.simulation.grid import Grid
from jprob.simulation.ledger import Ledger
from jprob.simulation.program import trace
from jprob.simulation.result import FailedReplicatesWarning, SweepInterrupted, SweepResult


def sweep(
    key: Array,
    fn: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    n_replicates: int,
    static: Collection[str] = (),
    chunk_size: int | None = None,
) -> SweepResult:
    """Run ``fn(key, **point)`` for ``n_replicates`` keys at every point of a grid."""
    key, points = as_key(key), Grid.of(grid, static)
    n_replicates = as_count("n_replicates", n_replicates)
    groups = list(points.static_groups())
    example = points.traced_values(np.array(0))
    programs = [trace(fn, values, example) for values, _ in groups]
    ledger = Ledger.empty(points, n_replicates, [program.outputs for program in programs])
    seeds = points.seeds(key)
    for program, (_, members) in zip(programs, groups, strict=True):
        runner = compile_chunks(
            program, len(members), n_replicates, jax.local_devices(), chunk_size
        )
        firsts = ledger.pending_batches(members, runner.layout.lanes)

        def inputs(span: slice) -> Any:
            point, start = np.divmod(firsts[span], n_replicates)
            return (
                seeds[point],
                start.astype(np.uint32),
                jax.tree.leaves(points.traced_values(point)),
            )

        run_batches(
            runner,
            len(firsts),
            inputs,
            lambda span, out: ledger.record_batches(firsts[span], out),
            lambda: None,
        )
    result = SweepResult.of(ledger, key)
    if result.failed.any():
        warnings.warn(f"{result.describe_failures()}.", FailedReplicatesWarning, stacklevel=2)
    return result
