"""Applies a function to a stream of items, on this machine's threads or on a cluster."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import onnx
import onnx_ir as ir

T = TypeVar("T")
R = TypeVar("R")
Job = Callable[[], Callable[[T], R]]


class Workers(ABC):
    """A cluster, as seen by code that must not import Dask."""

    @property
    @abstractmethod
    def warnings(self) -> list[str]:
        """About the machines that have taken part so far."""

    @abstractmethod
    def map(self, job: Job[T, R], items: Iterable[T]) -> Iterator[R]:
        """The result for each item, in order. Only a few items are read ahead.

        `job` must pickle. It is called once in each process, and returns the function to apply,
        which several threads then call at once. What either raises is raised here.
        """


def in_order(
    pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int
) -> Iterator[R]:
    """`pool.map`, but with only `ahead` items begun beyond the one that is awaited."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


@dataclass(frozen=True)
class Portable:
    """A model in a job. It is serialised only if the job leaves this process."""

    model: ir.Model

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_bytes, (ir.to_proto(self.model).SerializeToString(),)

    @classmethod
    def _from_bytes(cls, data: bytes) -> Self:
        return cls(ir.from_proto(onnx.ModelProto.FromString(data)))
