"""What runs in the cluster's own processes.

Samples and results travel as bytes, which Dask neither searches for tasks nor hashes.
"""

import asyncio
import pickle
import platform
import re
import threading
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin, get_worker
from threadpoolctl import threadpool_info, threadpool_limits

from ...runtime import available_isas


def describe_machine() -> dict[str, str]:
    """What decides how floats are rounded here."""
    # Other packages, such as OpenCV, may have loaded a BLAS of their own.
    used = [found for found in threadpool_info() if re.search("numpy|scipy", found["filepath"])]
    kernels = {found.get("architecture") for found in used} - {None}
    cpu = [platform.machine(), *sorted(map(str, kernels)), *available_isas()]
    libraries = (f"{name} {version(name)}" for name in ("numpy", "scipy", "onnxruntime"))
    return {"type of CPU": " ".join(cpu), "set of libraries": ", ".join(libraries)}


class Installed(WorkerPlugin):
    """A job, on every worker that is there or joins. Its first task builds it."""

    def __init__(self, job: bytes) -> None:
        self._job = job
        self._function: Callable[[Any], Any] | None = None

    def setup(self, worker: Worker) -> None:
        self._lock = threading.Lock()
        threadpool_limits(1)  # never undone, since another client's job may still need it

    def function(self) -> Callable[[Any], Any]:
        with self._lock:
            if self._function is None:
                self._function = function = pickle.loads(self._job)()
                threadpool_limits(1)  # again, for any BLAS that the job has loaded
                return function
            return self._function


class Janitor(SchedulerPlugin):
    """Removes the jobs of a client that was killed. Their names start with its id."""

    name = "eightfold-janitor"
    idempotent = True

    def __init__(self) -> None:
        self._running: set[asyncio.Task] = set()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for name in scheduler.worker_plugins:
            if name.startswith(f"{client}-eightfold-"):
                task = asyncio.create_task(scheduler.unregister_worker_plugin(None, name))
                self._running.add(task)
                task.add_done_callback(self._running.discard)


def function_of(job: str) -> Callable[[Any], Any]:
    plugin = get_worker().plugins[job]
    assert isinstance(plugin, Installed)
    return plugin.function()


def apply_job(job: str, items: bytes) -> bytes:
    """The results, and the seconds that they took."""
    function = function_of(job)
    start = time.perf_counter()
    results = list(map(function, pickle.loads(items)))
    return pickle.dumps((results, time.perf_counter() - start))
