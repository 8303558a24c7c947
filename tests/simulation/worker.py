"""A process for test_processes.py: ``python -m tests.simulation.worker ROLE FOLDER ...``."""

import errno
import functools
import itertools
import os
import pickle
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import jprob
from jprob.simulation import chunks, cluster, store
from tests.simulation.models import run


def dies_while_writing(folder):
    """Killed when the fourth file is half written."""
    calls = itertools.count(1)

    def fsync(descriptor):
        if next(calls) == 4:
            os.ftruncate(descriptor, 100)
            os.kill(os.getpid(), signal.SIGKILL)

    with mock.patch("os.fsync", fsync):
        run(store=folder, chunk_size=5)


def writes_slowly(folder):
    """Runs long enough for a signal from outside to find it at work."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with mock.patch("os.fsync", side_effect=lambda _: time.sleep(1)):
        try:
            run(store=folder, chunk_size=1)
        except jprob.SweepInterrupted as stop:
            print(stop.result.finished.sum())


def four_devices(folder):
    jax.config.update("jax_num_cpu_devices", 4)
    shardings = []
    call = chunks.ChunkRunner.__call__

    def spy(runner, batches):
        shardings.extend(len(s.device_set) for s in runner.executable.output_shardings)
        return call(runner, batches)

    with mock.patch.object(chunks.ChunkRunner, "__call__", spy):
        report = {"all": run().values, "three": run(devices=jax.devices()[1:]).values}
    report["device counts"] = set(shardings)
    (folder / "report").write_bytes(pickle.dumps(report))


def one_of_two(folder, rank, port):
    from jaxlib import _jax

    rank, address = int(rank), f"127.0.0.1:{port}"
    # Gloo would listen on whatever address the host's name has.
    gloo = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    _jax.make_gloo_tcp_collectives = gloo
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address,
        2,
        rank,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=600,
    )
    cluster.MESSAGE_BYTES = 2**10
    own = folder / f"own{rank}"
    report = {
        "shared": run(store=folder / "shared", chunk_size=5).values,
        "unlike hosts": run(30, store=own, chunk_size=(5, 10)[rank]).values,
        "resumed": run(store=own, chunk_size=5).values,
    }

    def error_of(**options):
        try:
            run(chunk_size=5, **options)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    report["other key"] = error_of(seed=rank)
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch("os.fsync", side_effect=full if rank else None):
        report["full disk"] = error_of(store=folder / "full")
    report["wide"] = cluster.gather(np.float64(1 / 3 + rank))
    (folder / f"report{rank}").write_bytes(pickle.dumps(report))


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    store.SAVE_SECONDS = (0, 0)
    role, folder, *rest = sys.argv[1:]
    globals()[role](Path(folder), *rest)
