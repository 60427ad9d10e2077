"""Chooses between this machine's threads and a cluster."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from .errors import CalibrationError
from .workers import LocalWorkers, Workers


@contextmanager
def open_workers(scheduler: str | None, threads: int) -> Iterator[Workers]:
    """The workers of the Dask scheduler at that address, or with None, `threads` local ones."""
    with threadpool_limits(1):  # a BLAS rounds differently with each number of threads
        if scheduler is None:
            yield LocalWorkers(threads)
            return
        if importlib.util.find_spec("distributed") is None:
            raise CalibrationError(
                "--scheduler needs Dask, which is not installed.\n"
                "Install it with `pip install 'dask[distributed]'`."
            )
        from .cluster.client import connected

        with connected(scheduler) as cluster:
            yield cluster
