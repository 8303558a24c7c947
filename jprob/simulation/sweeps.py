"""Run a function over a grid, many times at each point."""

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jprob.core.options import as_count, as_key
from jprob.simulation import cluster
from jprob.simulation.execution import Execution
from jprob.simulation.grid import Grid
from jprob.simulation.identity import identify, identity_text
from jprob.simulation.ledger import Ledger
from jprob.simulation.program import Program, trace
from jprob.simulation.progress import Progress
from jprob.simulation.result import FailedReplicatesWarning, SweepInterrupted, SweepResult
from jprob.simulation.store import Store, as_folder

# A replicate's number enters its key as 32 bits.
MAX_REPLICATES = 2**32


def sweep(
    key: Array,
    fn: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    n_replicates: int,
    static: Collection[str] = (),
    store: str | os.PathLike[str] | None = None,
    version: str | None = None,
    chunk_size: int | None = None,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
) -> SweepResult:
    r"""Run ``fn(key, **point)`` for ``n_replicates`` keys at every point of a grid.

    .. math:: \text{values}[p, r] = \text{fn}(\text{fold\_in}(\text{hash}(\text{key}, p), r), p)

    The hash takes the names and labels of the point, not its position. So the draws stay the same
    when the grid grows, and with any chunk size, devices, processes or number of replicates.

    The work runs in compiled chunks that fit the memory budget, on all local devices. After
    ``jax.distributed.initialize`` every process makes the same call, does a share of the work and
    gets the whole result. Replicates that give NaN or a bad ``status`` are marked in ``failed``,
    with a :class:`FailedReplicatesWarning`. Ctrl-C raises :class:`SweepInterrupted`.

    Args:
        key: A random key.
        fn: A function that JAX can trace, from a key and one value per axis to a pytree of arrays.
        grid: Maps each name to a list of values, or to a dict from labels to values.
        n_replicates: The replicates at each point.
        static: The axes whose values reach ``fn`` untraced, such as a sample size. Each
            combination compiles once. An axis that does not hold numbers is always static.
        store: A folder for the results, as Parquet files. The same call resumes from it, and may
            ask for more replicates. Another key, grid, precision or function is refused.
        version: Your name for what ``fn`` computes, which the store then trusts in place of its own
            fingerprint. It is needed if ``fn`` calls back into Python.
        chunk_size: The most replicates that a device runs in one call; by default it is chosen.
        devices: The local devices to use; by default all.
        progress: Whether to show a progress bar; by default only on a terminal.

    Example:
        >>> def sample_mean(key, n, mu):
        ...     return jnp.mean(mu + jax.random.normal(key, (n,)))
        >>> key, grid = jax.random.key(0), {"n": [10, 100], "mu": [0.0, 1.0, 2.0]}
        >>> result = jprob.sweep(key, sample_mean, grid, n_replicates=1000, static=["n"])
        >>> result.values.shape
        (2, 3, 1000)
        >>> result.values.std(axis=-1).round(1)
        array([[0.3, 0.3, 0.3],
               [0.1, 0.1, 0.1]], dtype=float32)
    """
    cluster.connect()
    with cluster.together():
        key, points = as_key(key), Grid.of(grid, static)
        _check_call(key, fn, version)
        n_replicates = as_count("n_replicates", n_replicates)
        if n_replicates > MAX_REPLICATES:
            raise ValueError(f"n_replicates must be at most 2**32, got {n_replicates}.")
        chunk_size = None if chunk_size is None else as_count("chunk_size", chunk_size)
        devices = _as_devices(devices)
        folder = None if store is None else as_folder(store)
        Ledger.require_room(points, n_replicates, output_bytes=1)
        groups = list(points.static_groups())
        example = points.traced_values(np.array(0))
        programs = [trace(fn, values, example) for values, _ in groups]
        ledger = Ledger.empty(points, n_replicates, [program.outputs for program in programs])
        shared = folder is not None or jax.process_count() > 1
        identity = identify(key, ledger, programs, version) if shared else {}
        if folder is not None and version is None:
            _require_fingerprint(programs)
        keeper = None if folder is None else Store(folder, identity, ledger)

    run = Execution(
        ledger, points.seeds(key), keeper, Progress(ledger, progress), devices, chunk_size
    )
    try:
        if jax.process_count() > 1:
            _require_same_call(f"{identity_text(identity)} {n_replicates}")
            run.merge_stores()
        for program, (_, members) in zip(programs, groups, strict=True):
            run.run(program, members)
    except (KeyboardInterrupt, jax.errors.JaxRuntimeError) as error:
        if keeper is not None:
            keeper.save()
        if isinstance(error, KeyboardInterrupt):
            raise SweepInterrupted(SweepResult.of(ledger, key)) from None
        raise
    finally:
        run.progress.close()
    result = SweepResult.of(ledger, key)
    if result.failed.any():
        warnings.warn(f"{result.describe_failures()}.", FailedReplicatesWarning, stacklevel=2)
    return result


def _check_call(key: Array, fn: Any, version: Any) -> None:
    if isinstance(jax.random.key_data(key), jax.core.Tracer):
        raise ValueError("sweep runs on the host: it cannot be used under jit, vmap or grad.")
    if not callable(fn):
        raise ValueError(f"fn must be a function, got a {type(fn).__name__}.")
    if version is not None and not (isinstance(version, str) and version):
        raise ValueError(f"version must be some text, got {version!r}.")


def _as_devices(devices: Any) -> list[Any]:
    if devices is None:
        return jax.local_devices()
    devices = list(devices) if isinstance(devices, Collection) else [devices]
    local = all(
        isinstance(device, jax.Device) and device.process_index == jax.process_index()
        for device in devices
    )
    if not local or len({d.platform for d in devices}) != 1 or len(set(devices)) < len(devices):
        raise ValueError(
            f"devices must be distinct entries of jax.local_devices(), got {devices!r}."
        )
    return devices


def _require_fingerprint(programs: Sequence[Program]) -> None:
    if any(program.survey.opaque for program in programs):
        raise ValueError(
            "fn calls back into Python, so a store cannot tell when it has changed. Pass "
            'version="1", and change that text whenever you change what fn computes.'
        )


def _require_same_call(description: str) -> None:
    if not cluster.all_equal(description.encode()):
        raise ValueError(
            "the processes called sweep with different arguments. All need the same key, function, "
            "data, grid, precision and n_replicates; sweep gives each its own share of the draws."
        )
