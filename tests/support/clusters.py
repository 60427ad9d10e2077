"""A real Dask scheduler and workers on the loopback interface, and jobs to give them."""

import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from eightfold.calib import CalibrationError

_LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
_BRISK = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "4s"}  # how long a killed peer is tried


class Processes:
    """Everything that it starts is killed on leaving."""

    def __init__(self, folder):
        self._folder, self._started = folder, []
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            stop(process)

    def worker(self, path=(), **environment):
        options = ("--nthreads", "1", "--no-nanny", "--local-directory", self._folder)
        return self._start("worker", self.address, *options, path=path, **environment)

    def _start(self, *args, path=(), **environment):
        folders = os.pathsep.join(map(str, [*path, Path(__file__).parent.parent]))
        with (self._folder / f"{len(self._started)}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *map(str, args), *_LOCAL],
                env=os.environ | {"PYTHONPATH": folders} | _BRISK | environment,
                cwd=self._folder,
                stdout=log,
                stderr=log,
            )
        self._started.append(process)
        return process


def stop(process):
    process.kill()
    process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def stamping_job():
    """Each result says which process made it, and from which call of the job."""
    return functools.partial(_stamp, os.getpid(), os.urandom(8))


def _stamp(process, call, number):
    if number < 0:
        raise CalibrationError(f"sample {number} is negative")
    time.sleep(0.005)
    return number, process, call
