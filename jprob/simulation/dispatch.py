"""Keep the devices busy with chunks that each take a fraction of a second."""

import concurrent.futures
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jprob.simulation.chunks import ChunkRunner

# Long enough to hide the cost of a call, short enough for the progress bar and for Ctrl-C.
CHUNK_SECONDS = 0.25
# The next point may be far slower than the last, so one quick chunk is not trusted for more.
MAX_GROWTH = 16


def run_batches(
    runner: ChunkRunner,
    n_batches: int,
    inputs: Callable[[slice], Any],
    deliver: Callable[[slice, list[NDArray[Any]]], None],
    tick: Callable[[], None],
) -> None:
    """Run all batches. The three callbacks run in the calling thread.

    Args:
        runner: The compiled chunk.
        n_batches: How many batches there are.
        inputs: Gives the runner's argument for a range of batches.
        deliver: Takes a range of batches and their outputs.
        tick: Called after each delivery, and regularly while a long chunk runs.
    """
    x64 = jax.config.values["jax_enable_x64"]

    def timed(batches: Any) -> tuple[list[NDArray[Any]], float]:
        start = time.perf_counter()
        with jax.enable_x64(x64):  # The caller may have set it for its own thread alone.
            return runner(batches), time.perf_counter() - start

    pool = _pool(runner.n_threads)
    running: dict[concurrent.futures.Future[Any], slice] = {}
    unit, position, n_steps = runner.batches_per_step, 0, 1
    try:
        while position < n_batches or running:
            while position < n_batches and len(running) < runner.n_threads:
                # Chunks shrink towards the end, so that the threads finish together.
                fair = -(-(n_batches - position) // (unit * runner.n_threads))
                span = slice(position, min(position + unit * min(n_steps, fair), n_batches))
                running[pool.submit(timed, inputs(span))] = span
                position = span.stop
            finished, _ = concurrent.futures.wait(running, CHUNK_SECONDS, "FIRST_COMPLETED")
            for future in finished:
                span = running.pop(future)
                outputs, seconds = future.result()
                deliver(span, outputs)
                growth = min(CHUNK_SECONDS / max(seconds, 1e-9), MAX_GROWTH)
                steps = growth * -(-(span.stop - span.start) // unit)
                n_steps = int(np.clip(steps, 1, runner.layout.steps))
            tick()
    except BaseException:
        _pool.cache_clear()  # A running chunk cannot be stopped, and must not delay the next sweep.
        raise


@functools.cache
def _pool(n_threads: int) -> concurrent.futures.ThreadPoolExecutor:
    """Kept, because starting threads takes longer than a small sweep."""
    return concurrent.futures.ThreadPoolExecutor(n_threads, "jprob-sweep")
