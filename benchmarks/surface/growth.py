"""Time and working memory at ten times the rows, beside the growth that the manual states."""

import time
import timeit
from typing import NamedTuple

import jax

from benchmarks.surface import measure, table
from benchmarks.surface.case import Case, Size
from benchmarks.timing import duration, print_header, print_row

FACTOR = 10


class Claim(NamedTuple):
    """A case's usual size, and the powers of the rows that bound its time and its memory."""

    name: str
    usual: Size
    time: float
    memory: float


CLAIMS = [
    Claim("sinkhorn", Size(500, 10, "clustered", 300), 2, 2),
    Claim("optimal_transport", Size(100, 10, "clustered"), 3, 2),
    Claim("etic", Size(150, 5, "clustered"), 3, 2),
    Claim("hsic", Size(800, 5, "t3"), 2, 1),
    Claim("energy_distance", Size(1200, 5, "t3", 500), 2, 1),
    Claim("two_sample_test", Size(700, 5, "t3", 300), 2, 1),
    Claim("kl_divergence", Size(10**6, law="Zipf"), 1, 1),
    # The number of bins grows as the cube root of the rows.
    Claim("compare_samples", Size(3000, 30, "clustered", 2000), 4 / 3, 4 / 3),
    Claim("rake", Size(1000, 500, "clustered"), 1, 1),
    Claim("rake_weights", Size(300_000, 7, "t3"), 1, 1),
    Claim("bridge_corrected", Size(200, 3, "clustered"), 3, 2),
    Claim("fit", Size(20_000, 20, "clustered"), 1, 1),
    Claim("partially_linear, linear", Size(20_000, 20, "clustered"), 1, 1),
    Claim("change_test_from_scores", Size(5000, 10, "clustered"), 1, 1),
]


def time_and_memory(case: Case, size: Size) -> tuple[float, float, int | None]:
    """A warm call under ``jit``: its CPU seconds, MiB of temporaries and outputs, and steps."""
    args = jax.device_put(measure.arguments(case, size))
    program = measure.compiled(case.call, args)
    result = program(*args)
    measure.require_finite(case.answer(result))
    # CPU time, because the clock would hide growth where only the larger size uses every core.
    times = timeit.repeat(
        lambda: jax.block_until_ready(program(*args)), timer=time.process_time, repeat=3, number=1
    )
    memory = program.memory_analysis()
    size = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 2**20
    return min(times), size, getattr(result, "n_iter", None)


def growth() -> None:
    columns = ["Function", "Usual data", "Iterations"]
    columns += ["CPU time", "Factor", "Stated", "MiB", "Factor", "Stated"]
    print_header(f"{FACTOR} times the rows", columns)
    cases = {case.name: case for case in table.cases()}
    for name, usual, time_power, memory_power in CLAIMS:
        larger = usual._replace(n=FACTOR * usual.n, m=usual.m and FACTOR * usual.m)
        (seconds, memory, n_iter), (later, more, more_iter) = (
            time_and_memory(cases[name], size) for size in (usual, larger)
        )
        print_row(
            f"`{name.split(',')[0]}`",
            usual,
            "" if n_iter is None else f"{n_iter} → {more_iter}",
            f"{duration(seconds)} → {duration(later)}",
            f"{later / seconds:.0f}",
            f"{FACTOR**time_power:.0f}",
            f"{memory:.3g} → {more:.3g}",
            f"{more / memory:.1f}",
            f"{FACTOR**memory_power:.0f}",
        )
