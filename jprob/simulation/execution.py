"""Fill in the rows of a ledger: here, on the other processes, and in the store."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jprob.simulation import cluster
from jprob.simulation.chunks import ChunkRunner, compile_chunks
from jprob.simulation.dispatch import run_batches
from jprob.simulation.ledger import Ledger
from jprob.simulation.program import Program
from jprob.simulation.progress import Progress
from jprob.simulation.store import Store


@dataclasses.dataclass(frozen=True)
class Execution:
    """One call of ``sweep``, once its arguments are checked and its store is read."""

    ledger: Ledger
    seeds: NDArray[np.uint32]
    store: Store | None
    progress: Progress
    devices: Sequence[Any]
    chunk_size: int | None

    def merge_stores(self) -> None:
        """Where the processes do not share a folder, each has resumed from different rows."""
        if not cluster.all_equal(self.ledger.finished.tobytes()):
            self._exchange(np.flatnonzero(self.ledger.finished))

    def run(self, program: Program, points: NDArray[Any]) -> None:
        """Finish the replicates of these points, which share their static values."""
        ledger = self.ledger
        if ledger.finished.reshape(-1, ledger.n_replicates)[points].all():
            return
        with cluster.together():
            runner = compile_chunks(
                program, len(points), ledger.n_replicates, self.devices, self.chunk_size
            )
        # Unlike hosts plan unlike batches, but must cut the work at the same places.
        lanes = int(cluster.gather(runner.layout.lanes).min())
        pending = ledger.pending_batches(points, lanes)
        for share in cluster.rounds(pending, runner.batches_per_step * runner.n_threads):
            with cluster.together():
                rows = self._run_share(runner, share, lanes)
            if jax.process_count() > 1:
                self._exchange(np.concatenate([np.zeros(0, np.int64), *rows]))

    def _run_share(self, runner: ChunkRunner, firsts: NDArray[Any], lanes: int) -> list[Any]:
        """Run the batches that start at these rows; the new rows, if others will need them."""
        ledger, store, new_rows = self.ledger, self.store, []

        def inputs(span: slice) -> Any:
            points, starts = np.divmod(firsts[span], ledger.n_replicates)
            values = jax.tree.leaves(ledger.grid.traced_values(points))
            return self.seeds[points], starts.astype(np.uint32), values

        def deliver(span: slice, outputs: list[NDArray[Any]]) -> None:
            rows = ledger.record_batches(firsts[span], [output[:, :lanes] for output in outputs])
            if jax.process_count() > 1:
                new_rows.append(rows)

        def tick() -> None:
            if store is not None:
                store.save_if_due()
            self.progress.update()

        run_batches(runner, len(firsts), inputs, deliver, tick)
        if store is not None:  # The next compilation or exchange may take long.
            store.save()
        return new_rows

    def _exchange(self, rows: NDArray[Any]) -> None:
        try:
            cluster.exchange(self.ledger, rows)
        finally:
            if self.store is not None:  # Each row is written by the process that computed it.
                self.store.saved |= self.ledger.finished
        self.progress.update()
