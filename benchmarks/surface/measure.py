"""The columns of the surface table. Each takes a case and a size, and gives seconds."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from benchmarks.surface.case import Case, Size
from benchmarks.timing import time_once, time_warm
from jprob.core.kernel import Kernel

SECONDS, CALLS = 0.04, 3
SMALL_LANES, LARGE_LANES = 32, 4
# A peer's call that takes longer is timed once.
LONG_SECONDS = 0.15
# A peer's setting is dropped if its second call takes this many times the best one's.
HOPELESS = 2


def arguments(case: Case, size: Size, seed: int = 0) -> tuple[Any, ...]:
    return case.draw(np.random.default_rng([size.n, seed]), size)


def median_time(call: Callable[[], Any]) -> tuple[float, Any]:
    return time_warm(call, seconds=SECONDS, pause=0, at_least=CALLS)


def first(case: Case, size: Size) -> float:
    """An eager call with nothing traced or compiled before."""
    args = arguments(case, size)
    with _no_caches():
        return time_once(lambda: case.call(*args))[0]


def eager(case: Case, size: Size) -> float:
    return _warm(case, case.call, *arguments(case, size))


def overhead(case: Case, size: Size) -> float | None:
    """An eager call in which each kernel's work is left out: intake, dispatch and transfer."""
    if case.on_host:
        return None
    call = functools.partial(case.call, *arguments(case, size))
    real, outputs = Kernel._call, {}
    idle = jax.jit(lambda *arrays: jnp.zeros(1), keep_unused=True)

    def replay(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves((args, kwargs))
        arrays = [leaf for leaf in leaves if hasattr(leaf, "shape")]
        place = kernel, tuple(array.shape for array in arrays)
        if place not in outputs:
            outputs[place] = real(kernel, *args, **kwargs)
        np.asarray(idle(*arrays))
        return outputs[place]

    def unawaited() -> None:
        call()

    with mock.patch.object(Kernel, "_call", replay):
        return median_time(unawaited)[0]


def vmap(case: Case, size: Size) -> float | None:
    """The time per lane of ``jit(vmap)``, over different data sets."""
    if case.on_host:
        return None
    n_lanes = SMALL_LANES if size == case.small else LARGE_LANES
    lanes = [arguments(case, size, seed) for seed in range(n_lanes)]
    args = jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *lanes))
    return _warm(case, compiled(jax.vmap(case.call), args), *args) / n_lanes


def grad(case: Case, size: Size) -> float | None:
    """``jit(grad)`` of a weighted sum of the answer."""
    if case.grad is None or case.on_host:
        return None

    def scalar(*args: Any) -> jax.Array:
        values = jnp.ravel(case.answer(case.call(*args)))
        return values @ np.cos(np.arange(values.size))

    args = jax.device_put(arguments(case, size))
    gradient = functools.partial(compiled(jax.grad(scalar, case.grad), args), *args)
    seconds, result = median_time(gradient)
    require_finite(result)
    return seconds


def peer(case: Case, size: Size) -> tuple[str, float | None] | None:
    """The fastest setting whose answer agrees with jprob's, and its time."""
    if not case.peers:
        return None
    args = arguments(case, size)
    ours, best = np.asarray(case.answer(case.call(*args))), ("none agrees", np.inf)
    for name, function in case.peers.items():
        call = functools.partial(function, *args)
        if np.max(np.abs(call() - ours)) <= case.tolerance * np.max(np.abs(ours)):
            seconds = time_once(call)[0]
            if seconds < min(LONG_SECONDS, HOPELESS * best[1]):
                seconds = median_time(call)[0]
            best = min(best, (name, seconds), key=lambda entry: entry[1])
    return best[0], best[1] if np.isfinite(best[1]) else None


def compiled(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return jax.jit(function).lower(*args).compile()


def _warm(case: Case, function: Callable[..., Any], *args: Any) -> float:
    seconds, result = median_time(functools.partial(function, *args))
    require_finite(case.answer(result))
    return seconds


def require_finite(tree: Any) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise ArithmeticError("the answer is not finite")


@contextlib.contextmanager
def _no_caches() -> Iterator[None]:
    def enable(enabled: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()

    before = jax.config.values["jax_enable_compilation_cache"]
    jax.clear_caches()
    enable(False)
    try:
        yield
    finally:
        enable(before)
