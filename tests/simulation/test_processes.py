"""Real processes: killed, interrupted, with several devices, and joined by jax.distributed."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from tests.simulation.models import assert_same, run

PATIENCE_SECONDS = 600


@pytest.fixture
def start():
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "tests.simulation.worker", *map(str, arguments)]
        kept = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        environment = kept | {"JAX_PLATFORMS": "cpu"}
        root = Path(__file__).parents[2]
        started.append(subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def expected():
    return run()


def wait_for_two_files(process, folder):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(list(folder.glob("*.parquet"))) < 2:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_holds(folders, expected):
    stored = pd.concat(map(pd.read_parquet, folders)).sort_values(["n", "t", "replicate"])
    pd.testing.assert_frame_equal(stored.reset_index(drop=True), expected.to_pandas())


def test_the_same_call_resumes_after_each_kill(start, tmp_path, expected):
    process = start("writes_slowly", tmp_path)
    wait_for_two_files(process, tmp_path)
    process.kill()
    assert process.wait(PATIENCE_SECONDS) == -signal.SIGKILL
    after_first = len(pd.read_parquet(tmp_path))

    assert start("dies_while_writing", tmp_path).wait(PATIENCE_SECONDS) == -signal.SIGKILL
    assert 100 in [path.stat().st_size for path in tmp_path.glob(".*.tmp")]
    assert 0 < after_first < len(pd.read_parquet(tmp_path)) < expected.failed.size

    assert_same(run(store=tmp_path).values, expected.values)
    assert_holds([tmp_path], expected)


def test_ctrl_c_saves_every_finished_replicate(start, tmp_path, expected):
    process = start("writes_slowly", tmp_path)
    wait_for_two_files(process, tmp_path)
    process.send_signal(signal.SIGINT)
    n_finished = int(process.communicate(timeout=PATIENCE_SECONDS)[0])
    assert 0 < n_finished == len(pd.read_parquet(tmp_path)) < expected.failed.size
    run(store=tmp_path)
    assert_holds([tmp_path], expected)


def test_several_devices_share_the_work_and_keep_the_draws(start, tmp_path, expected):
    assert start("four_devices", tmp_path).wait(PATIENCE_SECONDS) == 0
    report = pickle.loads((tmp_path / "report").read_bytes())
    assert report["device counts"] == {3, 4}
    assert_same(report["all"], expected.values)
    assert_same(report["three"], expected.values)


def test_two_processes_share_the_work_and_fail_together(start, tmp_path, expected):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = [start("one_of_two", tmp_path, rank, port) for rank in range(2)]
    assert [process.wait(PATIENCE_SECONDS) for process in processes] == [0, 0]
    reports = [pickle.loads((tmp_path / f"report{rank}").read_bytes()) for rank in range(2)]
    for report in reports:
        assert_same(report["shared"], expected.values)
        assert_same(report["unlike hosts"], jax.tree.map(lambda x: x[:, :, :30], expected.values))
        assert_same(report["resumed"], expected.values)
        assert "different arguments" in report["other key"]
        assert_same(report["wide"], np.array([1 / 3, 1 / 3 + 1]))
    assert "stopped in process 1" in reports[0]["full disk"]
    assert "No space left" in reports[1]["full disk"]
    assert_holds([tmp_path / "shared"], expected)
    assert_holds([tmp_path / "own0", tmp_path / "own1"], expected)
    assert len(pd.read_parquet(tmp_path / "own0")) == expected.failed.size / 2
