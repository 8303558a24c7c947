import functools
import itertools
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jprob
from jprob.simulation import chunks
from jprob.simulation.grid import Grid
from jprob.simulation.ledger import Ledger
from jprob.simulation.program import trace
from tests.simulation.models import GRID, assert_same, draws, run

KEY = jax.random.key(0)


def uniform(key, **point):
    return jax.random.uniform(key)


def runner_of(fn, n_points, n_replicates):
    program = trace(fn, {}, {"t": np.float32(1)})
    return chunks.compile_chunks(program, n_points, n_replicates, jax.devices()[:1], None)


@pytest.fixture(scope="module")
def result():
    return run()


def test_values_are_those_of_a_plain_loop(result):
    assert result.values["bits"].shape == (2, 3, 50, 2)
    plain = jax.jit(draws, static_argnames="n")
    for (i, n), (j, t), r in itertools.product(*map(enumerate, GRID.values()), [0, 26, 49]):
        expected = jax.device_get(plain(result.key(r, n=n, t=t), n=n, t=t))
        assert_same({name: leaf[i, j, r] for name, leaf in result.values.items()}, expected)


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_chunk_size_keeps_the_draws(result, chunk_size):
    assert_same(run(chunk_size=chunk_size).values, result.values)


def test_more_replicates_keep_the_draws(result):
    assert_same(jax.tree.map(lambda leaf: leaf[:, :, :50], run(61).values), result.values)


def test_draws_follow_a_points_labels_and_not_its_place_or_type():
    def values(grid, **options):
        return jprob.sweep(KEY, uniform, grid, n_replicates=4, **options).values

    first = values({"a": [0.1, 2], "b": [1, 2, 3]})
    reordered = values({"b": pd.Series([3.0, 7.0, 1.0], [5, 6, 7]), "a": jnp.array([2, 0.1])})
    assert_same(reordered[[2, 0]][:, ::-1].swapaxes(0, 1), first[:, [0, 2]])
    assert_same(values({"a": [0.1, 2], "b": range(1, 4)}, static="a", chunk_size=3), first)
    assert len(np.unique(first)) == first.size


@pytest.mark.parametrize("key", [jax.random.PRNGKey(0), jax.random.key(0, impl="rbg")])
def test_any_kind_of_key_gives_draws_that_ignore_chunking(key):
    whole, cut = (jprob.sweep(key, uniform, {}, n_replicates=6, chunk_size=c) for c in (6, 2))
    assert_same(whole.values, cut.values)


def test_a_million_draws_are_uniform_and_unrelated_across_points():
    values = jprob.sweep(KEY, uniform, {"a": [1, 2], "b": [1, 2]}, n_replicates=250_000).values
    assert stats.kstest(values.ravel(), "uniform").pvalue > 1e-3
    correlations = np.corrcoef(values.reshape(4, -1))[np.triu_indices(4, 1)]
    assert np.abs(correlations).max() < 4 / np.sqrt(250_000)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 4), st.integers(1, 12), st.integers(1, 12), st.randoms())
def test_batches_cover_each_unfinished_row_once(n_points, n_replicates, lanes, random):
    ledger = Ledger.empty(Grid.of({"t": range(n_points)}, ()), n_replicates, [np.zeros((), int)])
    rows = np.arange(n_points * n_replicates)
    before = rows[[random.random() < 0.5 for _ in rows]]
    ledger.record(before, [before])
    firsts = ledger.pending_batches(np.arange(n_points), lanes)
    new = ledger.record_batches(firsts, [np.add.outer(firsts, np.arange(lanes))])
    assert sorted([*before, *new]) == list(rows) == list(ledger.columns["value"])


def test_axes_hold_text_functions_vectors_and_labelled_values():
    def fn(key, name, f, v, scale, flag):
        return len(name) * f(v).sum() * scale + flag

    grid = {
        "name": ["a", "bcd"],
        "f": [jnp.square, jnp.negative],
        "v": np.array([[1, 2], [3, 4]]),
        "scale": {"small": 0.5, "large": 10},
        "flag": [False, True],
    }
    table = jprob.sweep(KEY, fn, grid, n_replicates=1).to_pandas()
    row = table.query("name == 'bcd' and f == 'square' and v == '(3, 4)' and scale == 'large'")
    assert row["value"].tolist() == [750, 751]


def test_a_static_value_compiles_once_and_new_traced_values_do_not():
    data = np.ones(3, np.float32)

    def sweep(ts):
        grid = {"n": [1, 2], "t": ts}
        return run(3, fn=lambda key, n, t: (t * data)[:n].sum(), grid=grid).values[1, :, 0]

    before = chunks._compile.cache_info().misses
    assert sweep([1.0, 2.0]).tolist() == [2, 4]
    data = data * 10
    assert sweep([3.0, 4.0]).tolist() == [60, 80]
    assert chunks._compile.cache_info().misses == before + 2


@pytest.mark.parametrize("kind", ["number", "inner jit", "callback"])
def test_a_changed_function_is_not_served_from_the_cache(kind):
    def fn(key, c):
        if kind == "callback":
            shape = jax.ShapeDtypeStruct((), np.float32)
            return jax.pure_callback(lambda: np.float32(c), shape, vmap_method="sequential")
        table = np.full(3, c, np.float32)
        return c if kind == "number" else jax.jit(lambda: jnp.mean(jnp.asarray(table)))()

    for c in (1.0, 2.0):
        assert jprob.sweep(KEY, functools.partial(fn, c=c), {}, n_replicates=1).values == c


def test_a_slow_point_adds_no_work_to_the_others():
    turns = []

    def fn(key, t):
        def body(i):
            jax.debug.callback(turns.append, i)
            return i + 1

        return jax.lax.while_loop(lambda i: i < t, body, (jax.random.uniform(key) > 2) * 1)

    jprob.sweep(KEY, fn, {"t": [1, 1.5, 40, 2]}, n_replicates=2)
    jax.effects_barrier()
    assert len(turns) == 2 * (1 + 2 + 40 + 2)


def test_points_that_cost_the_same_are_batched_together():
    assert runner_of(uniform, 1000, 2).layout.width > 1


def test_small_problems_run_on_two_cores_at_once(monkeypatch):
    monkeypatch.setattr(chunks, "_n_cores", lambda: 2 * len(jax.devices()))
    both, call = threading.Barrier(2, timeout=600), chunks.ChunkRunner.__call__
    met = []

    def meet(runner, batches):
        met.append(both.wait())
        return call(runner, batches)

    monkeypatch.setattr(chunks.ChunkRunner, "__call__", meet)
    jprob.sweep(KEY, uniform, {}, n_replicates=64, devices=jax.devices("cpu"))
    assert sorted(met) == [0, 1]


@pytest.mark.parametrize("estimate", ["from the trace", "far too low"])
def test_chunks_stay_within_the_memory_budget(estimate, monkeypatch):
    def fn(key, t):
        x = t * jax.random.normal(key, (40, 40))
        return jnp.linalg.slogdet(x @ x.T)[1]

    if estimate == "far too low":
        monkeypatch.setattr("jprob.simulation.program._bytes", lambda variable: 1)
    with jprob.memory_budget(2**19):
        runner = runner_of(fn, 1, 10**6)
    memory = runner.executable.memory_analysis()
    assert runner.layout.lanes > 1
    assert runner.n_threads * (memory.temp_size_in_bytes + memory.output_size_in_bytes) <= 2**19


def test_what_cannot_fit_is_refused_before_it_runs():
    with pytest.raises(ValueError, match=r"keeping the outputs.*Return only"):
        jprob.sweep(KEY, lambda key: jnp.zeros(1000), {}, n_replicates=10**7)
    with pytest.raises(ValueError, match="keeping the outputs"):
        jprob.sweep(KEY, uniform, dict.fromkeys("abcdefg", range(1000)), n_replicates=1)
    with pytest.raises(ValueError, match="one replicate needs"), jprob.memory_budget(2**12):
        jprob.sweep(KEY, lambda key: jnp.sort(jax.random.bits(key, 10**5))[9], {}, n_replicates=1)


def test_failures_are_counted_shown_and_left_out_of_means():
    def fn(key, t):
        u = jax.random.uniform(key)
        return {"u": u, "root": jnp.sqrt(u - t), "fit": {"status": 2 * (u > 0.9)}}

    with pytest.warns(jprob.FailedReplicatesWarning, match=r"NaN, \d+ NOT_CONVERGED.*t=0.0"):
        result = jprob.sweep(KEY, fn, {"t": [0, 0.5, 1]}, n_replicates=100)
    u = result.values["u"]
    assert_same(result.failed, (u < [[0], [0.5], [1]]) | (u > 0.9))
    assert f"{result.failed.sum()} of 300 replicates failed" in repr(result)
    table = result.to_pandas()
    assert list(table) == ["t", "replicate", "failed", "fit.status", "root", "u"]
    expected = table[~table["failed"]].groupby("t")["u"].agg(["mean", "sem"]).reindex([0, 0.5, 1])
    summary = result.summary().query("output == 'u'")
    np.testing.assert_allclose(summary[["mean", "stderr"]], expected, rtol=1e-5)
    assert summary["n_failed"].tolist() == result.failed.sum(-1).tolist()


def test_the_table_is_tidy_and_no_column_hides_another():
    def fn(key, t):
        return {"t": 2 * t, "failed": t > 1, "pair": (t, jnp.array([[t, -t]], jnp.bfloat16))}

    table = jprob.sweep(KEY, fn, {"t": [1.0, 3.0]}, n_replicates=2).to_pandas()
    assert table.iloc[3].to_dict() == {
        **{"t": 3, "replicate": 1, "failed": False, "value.failed": True, "value.t": 6},
        **{"pair.0": 3, "pair.1[0,0]": 3, "pair.1[0,1]": -3},
    }


def test_float64_set_for_one_thread_reaches_the_chunks():
    with jax.enable_x64(True):
        result = jprob.sweep(KEY, lambda key, t: t + 1, {"t": [1e-12]}, n_replicates=2)
    assert_same(result.values, np.full((1, 2), 1 + 1e-12))


def test_ctrl_c_without_a_store_hands_over_what_is_finished(result, monkeypatch):
    record = Ledger.record

    def record_then_stop(*arguments):
        record(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Ledger, "record", record_then_stop)
    with pytest.raises(jprob.SweepInterrupted, match="of 300 replicates are finished") as stop:
        run(chunk_size=7)
    partial = stop.value.result
    done = partial.finished
    assert 0 < done.sum() == len(partial.to_pandas()) < 300
    assert_same(partial.values["bits"][done], result.values["bits"][done])
    assert np.isnan(partial.values["scaled"][~done]).all()


@pytest.mark.filterwarnings("ignore::jprob.FailedReplicatesWarning")
def test_the_bar_shows_time_left_and_failures_on_a_terminal_only(capsys, monkeypatch):
    monkeypatch.setattr("jprob.simulation.progress.DELAY_SECONDS", 0)

    def printed(**options):
        jprob.sweep(KEY, lambda key, t: jnp.log(t), {"t": [-1, 1]}, n_replicates=5, **options)
        return "".join(capsys.readouterr())

    assert printed() == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert printed(progress=False) == ""
    assert all(part in printed() for part in ["100%", "<00:00", "5 failed"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": 0}, "key must be"),
        ({"fn": 3}, "fn must be a function"),
        ({"fn": lambda key, t: None}, "must return an array"),
        ({"fn": lambda key, t: key}, "random key"),
        ({"fn": lambda key, t: 1j * t}, "complex"),
        ({"fn": lambda key, t: jnp.zeros(t), "static": "t"}, "same shapes"),
        ({"grid": [1, 2]}, "grid must map"),
        ({"grid": {"t": 1}}, "list of values"),
        ({"grid": {"t": "abc"}}, "list of values"),
        ({"grid": {"t": []}}, "is empty"),
        ({"grid": {"t": [1, 1.0]}}, "more than once"),
        ({"grid": {"t": [lambda: 1, lambda: 2]}}, "dict from label"),
        ({"grid": {"t": [object()]}}, "dict from label"),
        ({"grid": {"t": [np.ones(100)]}}, "dict from label"),
        ({"grid": {"t": [np.nan]}}, "NaN"),
        ({"grid": {"t": [10**10]}}, "does not fit in int32"),
        ({"grid": {"t": [1e-60, 1.0]}}, "outside the range"),
        ({"grid": {"t": [1e8, 1e8 + 1]}}, "same in float32"),
        ({"grid": {"replicate": [1]}}, "name other than"),
        ({"static": ["n"]}, "static names"),
        ({"n_replicates": 0}, "n_replicates"),
        ({"n_replicates": 2**33}, "n_replicates"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"devices": 2}, "devices"),
        ({"devices": []}, "devices"),
        ({"store": "gs://bucket/study"}, "local or mounted"),
        ({"version": 1}, "version"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    valid = {"key": KEY, "fn": uniform, "grid": {"t": [1, 2]}, "n_replicates": 2}
    with pytest.raises(ValueError, match=message):
        jprob.sweep(**valid | arguments)


def test_a_traced_shape_points_to_static():
    with pytest.raises(TypeError, match="List in static="):
        jprob.sweep(KEY, draws, GRID, n_replicates=1)


def test_sweep_under_a_transformation_is_refused():
    def total(c):
        return jprob.sweep(KEY, lambda key: c * uniform(key), {}, n_replicates=2).values.sum()

    for transformation in (jax.jit, jax.grad):
        with pytest.raises(ValueError, match="runs on the host"):
            transformation(total)(1.0)


def test_a_function_that_factors_large_batches_does_not_deadlock():
    def residual(key):
        matrix = jax.random.normal(key, (100, 100)) + 30 * jnp.eye(100)
        return jnp.max(jnp.abs(jnp.linalg.solve(matrix, matrix) - jnp.eye(100)))

    result = jprob.sweep(jax.random.key(0), residual, {}, n_replicates=256, chunk_size=64)
    assert result.values.max() < 1e-5
