"""Runs samples through the float model and any number of quantized ones."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from tqdm import tqdm

from ...calib.budget import first_few
from ...calib.losses import Objective
from ...calib.tasks import SAMPLES_TO_LOOK_AT, find_objective, with_labels, with_masks
from ...calib.workers import Portable, Workers
from ...datasets import Sample
from ...datasets.dataset import Dataset
from ...datasets.sources import Feeder
from ...runtime import available_isas
from ...runtime.graph.nodes import name_of
from .comparison import Comparison
from .metric import MetricFunction
from .pictures import Camera
from .sides import Arrays, FloatSide, Int8Side
from .tasks.choice import tally_for
from .tasks.decoding import find_decoder

_MOST_AHEAD, _BYTES_AHEAD = 32, 2**26

_Task = tuple[Sample, Arrays | None]  # with the float outputs, if they are known
_Outputs = tuple[Arrays, Arrays]


@dataclass(frozen=True)
class Pool:
    samples: Iterable[Sample]
    count: int | None
    are_images: bool

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(dataset, dataset.count, dataset.holds_images)


def class_names(feeder: Feeder, dataset: Dataset) -> dict[int, str]:
    """Those of the model or of --classes, or else the data's own words for its labels."""
    return dict(enumerate(feeder.names)) or dataset.class_names


@dataclass
class Scorer:
    """Without a `cluster`, samples run here, one at a time on all of `floats.threads`.

    Float outputs of up to `memory` bytes in all are kept, for the next model's turn.
    Without an `objective`, it is found from the first samples that are scored.
    """

    floats: FloatSide
    feeder: Feeder
    metric: MetricFunction | None = None
    cluster: Workers | None = None
    progress: bool = False
    memory: int = 0
    calibrated_on: Container[bytes] | None = None  # fingerprints, where they are known
    boxes: str | None = None
    is_task_given: bool = False
    objective: Objective | None = None
    _known: dict[str, Arrays] = field(default_factory=dict)

    def check_boxes(self, dataset: Dataset) -> None:
        """Refuses a head that does not fit now, and not after calibration."""
        if self.boxes and dataset.count:
            for sample in itertools.islice(replace(dataset, warnings=[]), 1):
                find_decoder(self.floats.whole, sample, [self.floats.run(sample)], self.boxes)

    def compare(self, int8: Int8Side, pool: Pool) -> Comparison:
        waiting: deque[Sample] = deque()

        def task(sample: Sample) -> _Task:
            waiting.append(sample)
            return sample, self._known.get(sample.name)

        results = self._run(int8, map(task, pool.samples))
        hidden = None if self.progress else True  # None shows the bar on a terminal only
        with tqdm(results, "scoring", pool.count, False, unit="image", disable=hidden) as bar:
            runs = ((waiting.popleft(), *outputs) for outputs in bar)
            first = first_few(runs, SAMPLES_TO_LOOK_AT, lambda run: run[1].values())
            comparison = self._comparison(pool, first)
            while run := first.pop(0) if first else next(runs, None):
                self._remember(*run[:2])
                comparison.add(*run)
                del run  # before the next is made
        return comparison

    def _comparison(self, pool: Pool, first: Sequence[tuple[Sample, Arrays, Arrays]]) -> Comparison:
        model, classes = self.floats.model, self.feeder.classes
        samples, seen = [run[0] for run in first], [dict(run[1]) for run in first]
        objective = self.objective or find_objective(model, seen, self.feeder.task)
        firsts = [outputs[name_of(model.graph.outputs[0])] for outputs in seen]
        if classes:
            objective = with_labels(objective, samples, firsts, bool(classes.names))
        elif first:
            objective = with_masks(objective, samples, firsts[0])
        count = classes.count if classes and objective.task == "classify" else None
        camera = Camera(self.feeder.preprocessing if pool.are_images else None)
        comparison = Comparison(model, objective, count, camera, self.metric, self.calibrated_on)
        if first:
            names, whole = dict(enumerate(self.feeder.names)), self.floats.whole
            tally = tally_for(objective.task, whole, (samples[0], seen), camera, names, self.boxes)
            comparison.use(tally, self.is_task_given)
        return comparison

    @contextmanager
    def working_ahead(self, pool: Pool) -> Iterator[None]:
        """Computes float outputs in the background, since writing a file keeps only one core busy.

        An error here is ignored, since `compare` runs the sample again and raises it.
        """
        done = threading.Event()

        def work() -> None:
            held = 0
            for sample in itertools.islice(pool.samples, _MOST_AHEAD):
                if done.is_set() or held > _BYTES_AHEAD:
                    break
                outputs = self._known[sample.name] = _to_keep(self.floats.run(sample))
                held += sum(array.nbytes for array in outputs.values())

        with ThreadPoolExecutor(1) as background:
            can_reread = pool.count is not None
            if can_reread and self.floats.threads > 1 and self.cluster is None:
                background.submit(work)
            try:
                yield
            finally:
                done.set()

    def _run(self, int8: Int8Side, tasks: Iterable[_Task]) -> Iterator[_Outputs]:
        if self.cluster is None:
            return map(partial(_run_both, self.floats, int8), tasks)
        isa = None if int8.session.isa in available_isas() else int8.session.isa
        job = partial(_runner, Portable(self.floats.model), Portable(int8.model), isa)
        return self.cluster.map(job, tasks)

    def _remember(self, sample: Sample, wanted: Arrays) -> None:
        size = sum(array.nbytes for array in wanted.values())
        if size < self.memory and sample.name not in self._known:
            self._known[sample.name] = _to_keep(wanted)
            self.memory -= size


def _to_keep(outputs: Arrays) -> Arrays:
    """Copies, since one of onnxruntime's own arrays keeps all of its working memory alive."""
    return {name: array.copy() for name, array in outputs.items()}


def _runner(floats: Portable, int8: Portable, isa: str | None) -> Callable[[_Task], _Outputs]:
    side = FloatSide(floats.model, threads=1)
    return partial(_run_both, side, Int8Side(side, int8.model, isa))


def _run_both(floats: FloatSide, int8: Int8Side, task: _Task) -> _Outputs:
    sample, known = task
    return known or floats.run(sample), int8.run(sample)
