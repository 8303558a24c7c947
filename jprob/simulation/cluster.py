"""Share a sweep among the processes of ``jax.distributed``; with one process, nothing is sent.

Every process must call these functions in the same order. The work goes in rounds. In each, the
processes take turns at the batches, and then exchange their rows.
"""

import contextlib
import hashlib
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jprob.simulation.ledger import Ledger

# Rounds grow to about this length: the wait at the end is then a small part of a round, and still
# far below the time after which a collective gives up.
ROUND_SECONDS = 20.0
MAX_ROUND_GROWTH = 16
# The bytes that all processes together send in one message.
MESSAGE_BYTES = 2**25


def gather(array: Any) -> NDArray[Any]:
    """Each process's array, stacked. It travels as bytes, so that JAX does not narrow it."""
    array = np.asarray(array)
    if jax.process_count() == 1:
        return array[None]
    from jax.experimental import multihost_utils

    gathered = multihost_utils.process_allgather(np.frombuffer(array.tobytes(), np.uint8))
    return np.ascontiguousarray(gathered).view(array.dtype).reshape(-1, *array.shape)


def connect() -> None:
    """Meet before any slow work: a first collective waits far less long than later ones."""
    gather(False)


def all_equal(content: bytes) -> bool:
    """Whether every process has the same bytes."""
    hashes = gather(np.frombuffer(hashlib.sha256(content).digest(), np.uint8))
    return bool(np.all(hashes == hashes[0]))


@contextlib.contextmanager
def together() -> Iterator[None]:
    """If the block raises in one process, it raises in all, so that none is left waiting."""
    try:
        yield
    except BaseException:
        gather(True)
        raise
    if (stopped := np.flatnonzero(gather(False))).size:
        raise RuntimeError(f"sweep stopped in process {stopped[0]}; its error says why.")


def rounds(batches: NDArray[Any], first_size: int) -> Iterator[NDArray[Any]]:
    """This process's share of each round. A round lasts until the next is asked for."""
    n_processes, position = jax.process_count(), 0
    size = len(batches) if n_processes == 1 else int(gather(first_size).max())
    while position < len(batches):
        start = time.monotonic()
        yield batches[position : position + size * n_processes][jax.process_index() :: n_processes]
        position += size * n_processes
        seconds = max(gather(time.monotonic() - start).max(), ROUND_SECONDS / MAX_ROUND_GROWTH)
        size = max(1, int(size * ROUND_SECONDS / seconds))


def exchange(ledger: Ledger, rows: NDArray[Any]) -> None:
    """Send these finished rows to the other processes, and enter theirs."""
    columns = list(ledger.columns.values())
    layout = np.dtype([("row", np.int64), *(("", x.dtype, x.shape[1:]) for x in columns)])
    fields = list(layout.names or ())[1:]
    most = int(gather(len(rows)).max())
    fitting = max(1, MESSAGE_BYTES // (layout.itemsize * jax.process_count()))
    # Each new length compiles the collective again, so lengths are powers of two.
    length = min(1 << most.bit_length(), fitting)
    for start in range(0, most, length):
        mine = rows[start : start + length]
        message = np.zeros(length, layout)
        message["row"] = np.pad(mine, (0, length - len(mine)), constant_values=-1)
        for field, column in zip(fields, columns, strict=True):
            message[field][: len(mine)] = column[mine]
        received = gather(message).ravel()
        # Stores that overlap send some rows twice.
        _, distinct = np.unique(received["row"], return_index=True)
        received = received[distinct[received["row"][distinct] >= 0]]
        ledger.record(received["row"], [received[field] for field in fields])
