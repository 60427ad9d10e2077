"""The workers of a Dask scheduler, with an error instead of an endless wait."""

import asyncio
import concurrent.futures
import itertools
import logging
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.client import AllExit
from distributed.versions import VersionMismatchWarning

from ..errors import CalibrationError
from ..workers import Job, R, T, Workers
from .remote import Installed, Janitor, apply_job, describe_machine

_SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_TO_ANSWER = 120  # a worker first imports eightfold, perhaps from a slow disk
# A task costs the scheduler a millisecond or two, so quick items share one.
_SECONDS_PER_TASK, _MOST_PER_TASK = 0.2, 16
_LARGE_TASK_WARNING = "distributed.admin.large-graph-warning-threshold"
_NOISY = ("distributed.client", "distributed.batched", "distributed.core", "tornado.application")


class Cluster(Workers):
    def __init__(self, client: Client, address: str, patience: float) -> None:
        self._client, self._address, self._patience = client, address, patience
        self._jobs, self._checked_at = itertools.count(), -float("inf")
        self._ours, self._known, self._warnings = describe_machine(), set[str](), dict[str, str]()
        self.threads: dict[str, int] = {}  # of each worker that is running
        with self._talking():
            found = _returned(client.run_on_scheduler, version, "eightfold")
            _check_version(f"the scheduler at {address}", found)
            client.register_plugin(Janitor())
        self._await_workers(
            f"the scheduler at {address} has no worker after {patience:g} s.\n"
            f"Start some with `dask worker {address}`."
        )

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    @property
    def capacity(self) -> int:
        return sum(self.threads.values())

    def map(self, job: Job[T, R], items: Iterable[T]) -> Iterator[R]:
        items, pending, size = iter(items), deque[Future](), 1
        with self.installed(job) as name:
            while (batch := list(itertools.islice(items, size))) or pending:
                if batch:
                    pending.append(self.submit(apply_job, name, pickle.dumps(batch)))
                if not batch or len(pending) > 2 * self.capacity:
                    results, seconds = pickle.loads(self.result(pending.popleft()))
                    fitting = _SECONDS_PER_TASK * len(results) / (seconds + 1e-9)
                    size = int(min(max(fitting, 1), 2 * size, _MOST_PER_TASK))
                    yield from results

    @contextmanager
    def installed(self, job: Job) -> Iterator[str]:
        """The name under which tasks find the job, with `remote.function_of`."""
        name = f"{self._client.id}-eightfold-{next(self._jobs)}"
        self._register(Installed(pickle.dumps(job)), name)
        try:
            yield name
            self._check_workers()
        finally:
            if self._client.status == "running":
                with suppress(OSError):
                    self._client.unregister_worker_plugin(name)

    def _register(self, plugin: Installed, name: str) -> None:
        with self._talking():
            try:
                self._client.register_plugin(plugin, name)
            except OSError:  # a worker died meanwhile, and the others may not have it yet
                self._client.register_plugin(plugin, name)

    def submit(self, function: Callable, *args: Any, **options: Any) -> Future:
        with self._talking():
            return self._client.submit(function, *args, pure=False, **options)

    def result(self, future: Future) -> Any:
        """Dask recomputes what a lost worker held, but would wait for ever for a new one."""
        with self._talking():
            gathering = self._client.gather(future, asynchronous=True)
            waited = asyncio.run_coroutine_threadsafe(gathering, self._client.loop.asyncio_loop)  # type: ignore
        try:
            while True:
                is_done = concurrent.futures.wait([waited], _SECONDS_BETWEEN_CHECKS).done
                if time.monotonic() - self._checked_at >= _SECONDS_BETWEEN_CHECKS:
                    self._await_workers(
                        f"every worker of {self._address} was lost, or has paused for lack of "
                        f"memory, and none came back in {self._patience:g} s.\n"
                        "See the workers' logs, start them again and rerun."
                    )
                if is_done:
                    break
        finally:
            waited.cancel()
        if future.status != "error":
            with self._talking():
                return waited.result()
        try:
            return waited.result()
        except KilledWorker as error:
            raise CalibrationError(
                f"several workers died on the same samples, last {error.last_worker.address}.\n"
                "See its log. If it ran out of memory, give `dask worker` a larger "
                "--memory-limit or fewer --nthreads."
            ) from error

    def _await_workers(self, otherwise: str) -> None:
        deadline, summons = time.monotonic() + self._patience, None
        while not self._check_workers():
            if time.monotonic() > deadline:
                raise CalibrationError(otherwise)
            if summons is None:  # an adaptive cluster starts a worker only while a task waits
                summons = self.submit(int)
            time.sleep(0.1)

    def _check_workers(self) -> bool:
        """Whether any is running. Each is compared with this machine when it is first seen."""
        client: Any = self._client
        with self._talking():
            ask = client.scheduler.ncores_running
            running = client.sync(ask, callback_timeout=_SECONDS_TO_ANSWER)
            if new := sorted(running.keys() - self._known):
                options = {"workers": new, "callback_timeout": _SECONDS_TO_ANSWER}
                versions = client.run(version, "eightfold", on_error="return", **options)
                for address, found in versions.items():
                    if not isinstance(found, OSError):  # it has just died
                        _check_version(f"worker {address}", found)
                machines = client.run(describe_machine, on_error="ignore", **options)
                for address, machine in machines.items():
                    self._compare(address, machine)
        self._known.update(new)
        self.threads, self._checked_at = running or self.threads, time.monotonic()
        return bool(running)

    def _compare(self, address: str, theirs: dict[str, str]) -> None:
        for subject, ours in self._ours.items():
            if theirs[subject] != ours:
                self._warnings.setdefault(
                    subject,
                    f"worker {address} has another {subject} ({theirs[subject]}) than this machine "
                    f"({ours}). The result is as accurate, but its bytes may differ between runs.",
                )

    @contextmanager
    def _talking(self) -> Iterator[None]:
        lost = CalibrationError(
            f"the connection to the scheduler at {self._address} was lost.\n"
            "See its log, start it again and rerun."
        )
        if self._client.status != "running":
            raise lost
        try:
            yield
        except (OSError, concurrent.futures.CancelledError) as error:
            raise lost from error


def _returned(call: Callable, *args: Any) -> Any:
    try:
        return call(*args)
    except PackageNotFoundError as error:
        return error


def _check_version(who: str, found: str | Exception) -> None:
    if found != (ours := version("eightfold")):
        has = f"eightfold {found}" if isinstance(found, str) else "no eightfold"
        raise CalibrationError(
            f"{who} has {has}, and this machine has {ours}.\n"
            f"Install eightfold[dask]=={ours} there and start it again."
        )


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    patience = float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
    with ExitStack() as stack:
        # Samples go in the tasks, not by `scatter`, so that a lost worker's can be run again.
        stack.enter_context(dask.config.set({_LARGE_TASK_WARNING: "1 TB"}))
        stack.enter_context(_without_logs())
        try:
            if not address.strip():  # Dask would start a cluster of its own
                raise ValueError("the address is empty")
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                client = stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError, ImportError) as error:
            raise CalibrationError(
                f"cannot reach a Dask scheduler at '{address}' ({error}).\n"
                "Start one with `dask scheduler`, and pass the address that it prints, such as "
                "tcp://HOST:8786."
            ) from error
        client.loop.asyncio_loop.set_exception_handler(_unless_abandoned)  # type: ignore
        yield Cluster(client, address, patience)


def _unless_abandoned(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A cancelled `gather` leaves a task behind, whose end asyncio would log with a traceback."""
    if not isinstance(context.get("exception"), AllExit):
        loop.default_exception_handler(context)


@contextmanager
def _without_logs() -> Iterator[None]:
    """A lost connection is logged with tracebacks, before we can say it plainly."""
    loggers = [logging.getLogger(name) for name in _NOISY]
    before = [logger.disabled for logger in loggers]
    for logger in loggers:
        logger.disabled = True
    try:
        yield
    finally:
        for logger, disabled in zip(loggers, before, strict=True):
            logger.disabled = disabled
