import errno
import hashlib
import os
import shutil
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jprob
from jprob.simulation import chunks, store
from jprob.simulation.ledger import Ledger
from tests.simulation.models import GRID, assert_same, draws, run

KEY = jax.random.key(0)
WEIGHTS = np.arange(5000.0, dtype=np.float32)


@pytest.fixture
def computed(monkeypatch):
    """The number of replicates in each chunk that has run; each chunk is saved at once."""
    sizes, call = [], chunks.ChunkRunner.__call__

    def counted(runner, batches):
        sizes.append(len(batches[0]) * runner.layout.lanes)
        return call(runner, batches)

    monkeypatch.setattr(chunks.ChunkRunner, "__call__", counted)
    monkeypatch.setattr(store, "SAVE_SECONDS", (0, 0))
    return sizes


def stored(folder):
    return pd.read_parquet(folder).sort_values(["n", "t", "replicate"], ignore_index=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_missing_replicates_are_computed_and_pandas_reads_them(tmp_path, computed):
    run(20, store=tmp_path, chunk_size=10)
    computed.clear()
    result = run(50, store=tmp_path, chunk_size=10)
    assert sum(computed) == 6 * 30
    pd.testing.assert_frame_equal(stored(tmp_path), result.to_pandas())
    computed.clear()
    fewer = run(5, store=tmp_path, fn=lambda key, n, t: draws(key, n, t))
    assert not computed
    assert_same(fewer.values, jax.tree.map(lambda leaf: leaf[:, :, :5], result.values))
    assert_same(result.values, run(50, chunk_size=10).values)


def varied(key, method, t):
    bits = jax.random.bits(key, (9, 9))
    small = bits[0, :2].astype(jnp.int8)
    return {"big": bits, "small": (small, small > 0), "log": jnp.log(t).astype(jnp.float16)}


def run_varied(folder, **options):
    grid = {"method": ["../a/b", "$é"], "t": [-0.1, 1]}
    with pytest.warns(jprob.FailedReplicatesWarning, match="6 of 12"):
        return jprob.sweep(KEY, varied, grid, n_replicates=3, store=folder, **options)


def test_a_store_of_format_1_opens_and_its_draws_are_still_ours(tmp_path, computed):
    folder = shutil.copytree(Path(__file__).parent / "store_format_1", tmp_path / "copy")
    opened = run_varied(folder, version="1")
    assert not computed
    assert_same(opened.values, run_varied(None).values)
    assert pd.read_parquet(folder)["failed"].sum() == 6


def test_outputs_and_labels_of_all_kinds_come_back_exactly(tmp_path, computed):
    folder = tmp_path / "a [b]" / "*"
    first = run_varied(folder)
    computed.clear()
    assert_same(run_varied(folder).values, first.values)
    assert not computed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "another key"),
        ({"grid": GRID | {"t": [0.5, 1.0, 2.5]}}, "another grid: t changed"),
        ({"grid": GRID | {"t": {0.5: 0.5, 1.0: 1.0, 2.0: 7.0}}}, "another grid: t changed"),
        ({"grid": GRID | {"n": {2: 2, 3: 4}}}, "another function"),
        ({"grid": GRID | {"n": [2, 3, 4]}}, "another grid: n changed"),
        ({"fn": lambda key, n, t: draws(key, n, t * 1.0000001)}, "another function"),
        ({"fn": lambda key, n, t: {"all": draws(key, n, t)}}, "other outputs"),
        ({"version": "2"}, "another function"),
    ],
)
def test_a_changed_sweep_is_refused_and_leaves_the_store_alone(tmp_path, change, message):
    run(store=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        run(store=tmp_path, **change)
    assert contents(tmp_path) == before


def test_changed_settings_of_jax_are_refused(tmp_path):
    run(store=tmp_path)
    with jax.enable_x64(True), pytest.raises(ValueError, match="another precision"):
        run(store=tmp_path)
    with jax.threefry_partitionable(False), pytest.raises(ValueError, match="another function"):
        run(store=tmp_path)


@pytest.mark.parametrize("place", ["closure", "device", "jit", "scan", "custom_jvp", "key"])
def test_one_changed_entry_of_an_array_that_the_function_reads_is_refused(tmp_path, place):
    def sweep(weights):
        def total(scale):
            return jnp.sum(scale * weights)

        def with_rule(scale):
            function = jax.custom_jvp(total)
            function.defjvps(lambda tangent, value, scale: tangent)
            return function(scale)

        on_device, key = jnp.asarray(weights), jax.random.key(int(weights[2500]))
        inner = {
            "closure": total,
            "device": lambda scale: jnp.sum(scale * on_device),
            "jit": jax.jit(total),
            "scan": lambda scale: jax.lax.map(jax.checkpoint(total), scale[None]),
            "custom_jvp": with_rule,
            "key": lambda scale: scale * jax.random.uniform(key),
        }[place]
        jprob.sweep(KEY, lambda k: inner(jax.random.uniform(k)), {}, n_replicates=1, store=tmp_path)

    sweep(WEIGHTS)
    sweep(WEIGHTS.copy())
    with pytest.raises(ValueError, match="another function"):
        sweep(WEIGHTS + (np.arange(5000) == 2500))


def test_the_version_in_the_refusal_lets_an_equal_function_resume(tmp_path):
    def rewritten(key, n, t):
        return draws(key, n, t + 0)

    first = run(store=tmp_path)
    with pytest.raises(ValueError, match="pass version=") as refusal:
        run(store=tmp_path, fn=rewritten)
    version = str(refusal.value).split("version='")[1].split("'")[0]
    assert_same(run(store=tmp_path, fn=rewritten, version=version).values, first.values)


def test_a_callback_needs_a_version(tmp_path):
    def fn(key):
        u = jax.random.uniform(key)
        return jax.pure_callback(np.cos, u, u, vmap_method="expand_dims")

    with pytest.raises(ValueError, match="calls back into Python"):
        jprob.sweep(KEY, fn, {}, n_replicates=2, store=tmp_path)
    jprob.sweep(KEY, fn, {}, n_replicates=2, store=tmp_path, version="1")
    assert len(pd.read_parquet(tmp_path)) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-9], lambda b: b[:60] + bytes([b[60] ^ 1]) + b[61:]],
    ids=["emptied", "truncated", "one bit"],
)
def test_a_damaged_chunk_alone_is_recomputed(tmp_path, computed, damage):
    expected = run(store=tmp_path, chunk_size=10)
    path = next(tmp_path.glob("*.parquet"))
    n_lost = len(pd.read_parquet(path))
    path.write_bytes(damage(path.read_bytes()))
    computed.clear()
    with pytest.warns(RuntimeWarning, match="1 damaged"):
        assert_same(run(store=tmp_path, chunk_size=10).values, expected.values)
    assert sum(computed) == n_lost
    pd.testing.assert_frame_equal(stored(tmp_path), expected.to_pandas())


def test_a_full_disk_is_named_and_keeps_what_was_finished(tmp_path, computed, monkeypatch):
    def fsync(descriptor):
        if len(list(tmp_path.glob("*.parquet"))) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"cannot write.*No space left.*resumes") as error:
            run(store=tmp_path, chunk_size=10)
    assert error.value.errno == errno.ENOSPC
    assert len(contents(tmp_path)) == 3
    n_kept = len(stored(tmp_path))
    computed.clear()
    result = run(store=tmp_path, chunk_size=10)
    assert sum(computed) == 300 - n_kept
    pd.testing.assert_frame_equal(stored(tmp_path), result.to_pandas())


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT_VERSION", 2)
        run(store=tmp_path)
    with pytest.raises(ValueError, match="has format 2"):
        run(store=tmp_path)


def test_the_users_own_files_are_never_touched(tmp_path):
    (tmp_path / "mine.parquet").write_text("mine")
    with pytest.raises(ValueError, match=r"mine\.parquet, which no sweep wrote"):
        run(store=tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        run(store=tmp_path / "mine.parquet")
    assert contents(tmp_path) == {"mine.parquet": b"mine"}


def test_files_are_named_by_their_hash_and_only_old_leftovers_are_removed(tmp_path):
    old, recent = (tmp_path / f".{digit * 32}.tmp" for digit in "01")
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    run(store=tmp_path)
    files = contents(tmp_path)
    assert files.pop(recent.name) == b""
    assert set(files) == {
        f"chunk-{hashlib.sha256(b).hexdigest()[:32]}.parquet" for b in files.values()
    }


def test_resuming_in_the_middle_of_a_step_gives_the_same_bits(tmp_path):
    def fn(key, t):
        x = t * jax.random.normal(key, (7, 3))
        return jnp.tanh(x.T @ x / 9 + t).mean() * t + jnp.exp(x).sum()

    def sweep(**options):
        grid = {"t": np.linspace(0.1, 1, 203)}
        return jprob.sweep(KEY, fn, grid, n_replicates=3, **options).values

    record = Ledger.record

    def record_some_then_stop(ledger, rows, outputs):
        record(ledger, rows[:16], [output[:16] for output in outputs])
        raise KeyboardInterrupt

    with (
        mock.patch.object(Ledger, "record", record_some_then_stop),
        pytest.raises(jprob.SweepInterrupted),
    ):
        sweep(store=tmp_path)
    assert len(pd.read_parquet(tmp_path)) == 16
    assert_same(sweep(store=tmp_path), sweep())
