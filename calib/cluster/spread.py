"""Collects statistics on a cluster, with the arithmetic of a single machine.

A task observes one chunk. Its small sums come back to be added in order. Its mixtures go from
worker to worker instead: the layers are dealt into shards, and each shard's covariances stay on
one worker, where a chain of tasks adds one chunk after another.
"""

import copy
import functools
import itertools
import math
import operator
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx_ir as ir
from dask.sizeof import sizeof
from distributed import Future

from ...datasets import Sample
from ...runtime.graph.nodes import attribute
from ..chunks import CHUNK, ChunkMixtures, Sampler, add_mixtures, summed
from ..moments import Covariance
from ..statistics import Request, Statistics
from ..tensors import array_of
from ..workers import Portable
from .client import Cluster
from .remote import function_of

_FEWEST_SHARDS, _MOST_SHARDS = 4, 16  # beyond that, the largest layer alone sets the pace
# To redo a lost shard, the scheduler keeps every sample of its chain. So chains start afresh.
CHUNKS_PER_CHAIN = 32

Shard = dict[str, Covariance]
sizeof.register(Covariance, lambda covariance: sum(a.nbytes for a in covariance.arrays))


def collect_on(
    cluster: Cluster, model: ir.Model, samples: Iterable[Sample], request: Request
) -> Statistics:
    count = min(max(cluster.capacity, _FEWEST_SHARDS), _MOST_SHARDS)
    layers = _deal(model, request.covariances, count)
    job = functools.partial(_chunk_observer, Portable(model), request, layers)
    total = Statistics()
    with cluster.installed(job) as name:
        chains = _Chains(cluster, len(layers))
        for sums, *mixtures in _observed(cluster, name, samples, len(layers)):
            chains.add(mixtures)
            total.merge(pickle.loads(cluster.result(sums)))
        for shard in chains.fetch():
            total.covariances.update(pickle.loads(shard))
    return total


def _deal(model: ir.Model, layers: Iterable[str], count: int) -> list[list[str]]:
    """At most `count` shards, of about the same work."""
    values, work = ir.convenience.create_value_mapping(model.graph), {}
    for name in sorted(layers):
        layer = values[name].producer()
        assert layer is not None
        shape = array_of(layer.inputs[1], {}).shape
        by_rows = layer.op_type == "Conv" or attribute(layer, "transB", 0)
        row = math.prod(shape[1:]) if by_rows else shape[0]
        work[name] = attribute(layer, "group", 1) * row**2
    shards: list[list[str]] = [[] for _ in range(min(count, len(work)))]
    loads = [0] * len(shards)
    for name in sorted(work, key=lambda name: -work[name]):
        lightest = loads.index(min(loads))
        shards[lightest].append(name)
        loads[lightest] += work[name]
    return shards


def _observed(
    cluster: Cluster, job: str, samples: Iterable[Sample], shards: int
) -> Iterator[list[Future]]:
    """For each chunk, its sums and then each shard's mixtures. Later chunks run meanwhile."""
    numbered, pending = enumerate(samples), deque[list[Future]]()
    while chunk := list(itertools.islice(numbered, CHUNK)):
        whole = cluster.submit(observe_chunk, job, pickle.dumps(chunk), priority=-1 - chunk[0][0])
        pending.append([cluster.submit(operator.getitem, whole, at) for at in range(1 + shards)])
        del whole
        if len(pending) > 2 * cluster.capacity:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


class _Chains:
    """The latest state of each shard."""

    def __init__(self, cluster: Cluster, count: int) -> None:
        self._cluster, self._length = cluster, 0
        self._states: Sequence[Future | bytes] = [pickle.dumps({})] * count
        self._receipts: deque[list[Future]] = deque()  # unlike a state, these hold no memory

    def add(self, mixtures: list[Future]) -> None:
        cluster = self._cluster
        if self._length == CHUNKS_PER_CHAIN:
            self._states, self._length = list(self.fetch()), 0
        threads = sorted((n, worker) for worker, k in cluster.threads.items() for n in range(k))
        homes = itertools.cycle(worker for _, worker in threads)
        self._states = [
            cluster.submit(add_to_shard, state, more, workers=[home], allow_other_workers=True)
            for state, more, home in zip(self._states, mixtures, homes, strict=False)
        ]
        self._length += 1
        self._receipts.append([cluster.submit(len, state) for state in self._states])
        while len(self._receipts) > cluster.capacity:
            for receipt in self._receipts.popleft():
                cluster.result(receipt)

    def fetch(self) -> Iterator[bytes]:
        """Each shard, pickled. The chains end here."""
        self._receipts.clear()
        pickled = deque(
            state if isinstance(state, bytes) else self._cluster.submit(pickle.dumps, state)
            for state in self._states
        )
        self._states = []
        while pickled:
            state = pickled.popleft()
            yield state if isinstance(state, bytes) else self._cluster.result(state)


def _chunk_observer(
    model: Portable, request: Request, shards: list[list[str]]
) -> Callable[[list[tuple[int, Sample]]], tuple]:
    sampler = Sampler(model.model, request)

    def observe(chunk: list[tuple[int, Sample]]) -> tuple:
        sums, mixtures = summed(map(sampler.observe, chunk))
        dealt = ({name: mixtures[name] for name in shard if name in mixtures} for shard in shards)
        return pickle.dumps(sums), *dealt

    return observe


def observe_chunk(job: str, chunk: bytes) -> tuple:
    return function_of(job)(pickle.loads(chunk))


def add_to_shard(state: Shard | bytes, mixtures: ChunkMixtures) -> Shard:
    """Neither argument is changed, since Dask may run a task twice."""
    shard = pickle.loads(state) if isinstance(state, bytes) else copy.deepcopy(state)
    add_mixtures(shard, dict(mixtures))
    return shard
