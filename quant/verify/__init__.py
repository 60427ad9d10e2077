"""Runs a file on its format's own runtime, beside our kernels."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ...datasets import DataError, Sample
from ...runtime import ModelError, Session, available_isas
from ...runtime.graph.foreign import runnable
from ...runtime.graph.nodes import name_of
from ...runtime.graph.operators import is_layer
from ...runtime.graph.walks import has_integer_weights
from ..inputs.boundary import real_outputs
from ..report.scores import Fidelity, output_tallies
from ..report.timing import time_in_turns
from .runtimes import RUNTIMES, Loaded


@dataclass(frozen=True)
class Verification:
    loaded: Loaded
    isa: str
    samples: int
    outputs: list[Fidelity]  # of the runtime's outputs against ours
    largest_differences: list[float]
    milliseconds: tuple[float, float]  # the runtime's best, and ours
    quantized_layers: int
    ran_in_float: list[str]  # though the file holds them quantized
    uncompared: list[str]  # outputs behind an operator that only the runtime has


def check_has_runtime(path: Path) -> None:
    if path.suffix.lower() not in RUNTIMES:
        raise ModelError(
            f"{path}: there is no runtime to verify this format on. "
            f"Name a file that ends in one of {', '.join(RUNTIMES)}."
        )


def verify(
    path: Path, model: ir.Model, samples: Iterable[Sample], classes: int | None, threads: int
) -> Verification:
    """`model` is what `path` holds."""
    ours = runnable(model)
    session, names = Session(ours, threads=threads), list(map(name_of, model.graph.outputs))
    tallies = [tally for tally in output_tallies(ours, classes) if tally.name in names]
    loaded, first, count, largest = None, {}, 0, [0.0] * len(tallies)
    for sample in samples:
        inputs = {name: sample.inputs[name] for name in session.input_names}
        with _blaming_the_runtime(path):
            if loaded is None or any(x.shape != first[name].shape for name, x in inputs.items()):
                loaded, first = RUNTIMES[path.suffix.lower()](path, inputs, threads), inputs
            theirs = dict(zip(names, loaded.run(inputs), strict=True))
        wanted, got = real_outputs(ours, session.run(inputs)), real_outputs(model, theirs)
        for at, tally in enumerate(tallies):
            a, b = wanted[tally.name], got[tally.name]
            for (_, row), (_, other) in zip(sample.rows_of(a), sample.rows_of(b), strict=False):
                tally.add(row, other)
            gap = np.abs(a.astype(np.float64) - b).max(initial=0) if a.shape == b.shape else np.inf
            largest[at] = float(np.maximum(largest[at], gap))
        count += len(sample.members) or 1
    if loaded is None:
        raise DataError("none of the samples can be read. Name others with --data.")
    if session.isa not in available_isas():  # a .c file is compared with its numpy specification
        session = Session(ours, threads, available_isas()[0])
    times = time_in_turns([partial(run, first) for run in (loaded.run, session.run)], 0.5, 3, 200)
    layers = [node for node in model.graph if is_layer(node)]
    floats = [node for node in layers if not has_integer_weights(node)]
    meant_float = {name_of(item) for node in floats for item in (node, *node.outputs)}
    return Verification(
        loaded,
        session.isa,
        count,
        [tally.result() for tally in tallies],
        largest,
        (min(times[0]), min(times[1])),
        len(layers) - len(floats),
        [known[0] for known in loaded.float_layers if meant_float.isdisjoint(known)],
        [name for name in names if name not in session.output_names],
    )


@contextmanager
def _blaming_the_runtime(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # each runtime has types of its own
        raise ModelError(f"{path}: its own runtime cannot run it: {error}") from error
