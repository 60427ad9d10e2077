"""Calibration and `map` on real Dask processes."""

import gc
import json
import os
import signal
import socket
import sys
import threading
import time

import dask.config
import onnx_ir as ir
import pytest
from distributed import Client, LocalCluster

from eightfold.calib import CalibrationError
from eightfold.calib.cluster import spread
from eightfold.calib.collect import open_workers
from eightfold.datasets import Sample
from eightfold.quant.cli import main
from eightfold.quant.scheme.calibration import Settings
from eightfold.quant.scheme.quantizer import Quantizer
from support import float_networks
from support.clusters import Processes, stamping_job, stop, wait_until
from support.commands import EXAMPLES


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture(scope="module")
def onlooker(processes):
    with Client(processes.address, set_as_default=False) as client:
        yield client


@pytest.fixture
def start_workers(processes, onlooker):
    started = []

    def start(count, **options):
        started.extend(processes.worker(**options) for _ in range(count))
        wait_until(lambda: len(onlooker.nthreads()) == len(started))
        return started

    yield start
    for worker in started:
        stop(worker)
    wait_until(lambda: not onlooker.nthreads())


def impatient():
    return dask.config.set({"distributed.comm.timeouts.connect": "1s"})


def jobs_on(onlooker):
    names = onlooker.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    return [name for name in names if "eightfold" in name]


def test_two_workers_give_the_local_bytes_though_one_is_killed(
    processes, onlooker, start_workers, monkeypatch
):
    monkeypatch.setattr(spread, "CHUNKS_PER_CHAIN", 5)
    started, b = start_workers(2), float_networks.FloatBuilder()
    model, arrays = b.model(*float_networks.efficientnet(b)), b.samples(250)

    def quantized(workers, victim=None):
        def samples():
            for number, x in enumerate(arrays):
                if victim and number == 170:  # midway through the first chain
                    assert all(onlooker.has_what().values())
                    stop(victim)
                yield Sample(str(number), x)

        result = Quantizer(model, samples(), len(arrays), Settings(workers=workers)).best
        return ir.to_proto(result.model).SerializeToString()

    with open_workers(processes.address) as workers:
        numbers, *makers = zip(*workers.map(stamping_job, range(200)), strict=True)
        assert numbers == tuple(range(200))
        assert sorted(p for p, _ in set(zip(*makers, strict=True))) == sorted(
            w.pid for w in started
        )
        with pytest.raises(CalibrationError, match="sample -1 is negative"):
            list(workers.map(stamping_job, [3, -1, -2]))
        assert quantized(workers, started[0]) == quantized(None)
        assert workers.warnings == jobs_on(onlooker) == []


def test_a_client_that_vanishes_leaves_no_job_and_the_last_worker_s_loss_is_named(
    processes, onlooker, start_workers
):
    (worker,) = start_workers(1, OPENBLAS_CORETYPE="Nehalem")
    with open_workers(processes.address) as workers:
        unfinished = workers.map(stamping_job, range(1000))
        next(unfinished)
        assert len(jobs_on(onlooker)) == 1
        assert ["another type of CPU" in text for text in workers.warnings] == [True]
    wait_until(lambda: not jobs_on(onlooker))

    with impatient(), open_workers(processes.address) as workers:
        results = workers.map(stamping_job, range(1000))
        next(results)
        stop(worker)
        with pytest.raises(CalibrationError, match=r"every worker of .* was lost"):
            list(results)


def test_the_command_gives_the_same_file_and_scores_and_names_a_lost_scheduler(tmp_path):
    def written(*flags):
        data = ("--calib", EXAMPLES / "digits/calib", "--eval", EXAMPLES / "digits/test")
        files = ("-o", tmp_path / "int8.onnx", "--report", tmp_path / "report.json")
        words = ("quantize", EXAMPLES / "digits.onnx", "--effort", "fast", *data, *files, *flags)
        assert main(list(map(str, words))) == 0
        report = json.loads((tmp_path / "report.json").read_text())
        return (tmp_path / "int8.onnx").read_bytes(), report["accuracy"], report["fidelity"]

    stats = ("--stats", tmp_path / "digits.stats")
    with Processes(tmp_path) as own:
        own.worker()
        assert written("--scheduler", own.address, *stats) == written() == written(*stats)
        with impatient(), open_workers(own.address) as workers:
            results = workers.map(stamping_job, range(1000))
            next(results)
            stop(own.scheduler)
            with pytest.raises(CalibrationError, match=r"scheduler at .* was lost"):
                list(results)


def test_an_interrupted_wait_logs_no_traceback(processes, start_workers, caplog):
    start_workers(1)

    def wait():
        with open_workers(processes.address) as workers:
            future = workers.submit(time.sleep, 30)
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            workers.result(future)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            wait()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_a_worker_with_another_version_is_named(processes, start_workers, tmp_path):
    (tmp_path / "eightfold-9.9.dist-info").mkdir()
    (tmp_path / "eightfold-9.9.dist-info/METADATA").write_text("Name: eightfold\nVersion: 9.9\n")
    start_workers(1, path=[tmp_path])
    with pytest.raises(CalibrationError, match=r"worker tcp://.* has eightfold 9\.9"):
        open_workers(processes.address).__enter__()


def test_a_scheduler_with_no_worker_is_named(processes):
    with impatient(), pytest.raises(CalibrationError, match="has no worker after 1 s"):
        open_workers(processes.address).__enter__()


def test_an_adaptive_cluster_starts_with_no_worker(tmp_path):
    local = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with LocalCluster(
        n_workers=0, threads_per_worker=1, host="127.0.0.1", local_directory=tmp_path, **local
    ) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="200ms", wait_count=50)
        with open_workers(cluster.scheduler_address) as workers:
            assert [result[0] for result in workers.map(stamping_job, range(3))] == [0, 1, 2]


def test_an_address_with_no_scheduler_is_named():
    with socket.socket() as unused, impatient():
        unused.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unused.getsockname()[1]}", "", "pigeon://127.0.0.1:1"):
            with pytest.raises(CalibrationError, match="cannot reach a Dask scheduler"):
                open_workers(address).__enter__()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(CalibrationError, match=r"dask\[distributed\]"):
        open_workers("127.0.0.1:1").__enter__()
