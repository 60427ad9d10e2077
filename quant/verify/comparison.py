"""`eightfold verify`: a file on its target's runtime, beside our kernels, and in its compiler."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
from ..common.stopwatch import time_in_turns
from ..inputs.boundary import real_outputs
from ..output.drafts import scratch_folder
from ..output.saving import stored_target, target_for
from ..report.scores import Fidelity, output_tallies
from ..scheme.profiles import PROFILES
from .child import Failure, Unavailable, call
from .targets import COMPILERS, OUR_KERNELS, RUNTIMES, Runtime, runtime_for
from .trial import Trial, TrialResult, run_trial
from .vendors import Compiled

_SAMPLES_AT_ONCE, _SECONDS, _TURNS = 64, 0.25, 70


@dataclass(frozen=True)
class Verification:
    runtime: Runtime
    outcome: TrialResult  # of the first samples
    isa: str
    samples: int
    outputs: list[Fidelity]  # of the runtime's outputs against ours
    largest_differences: list[float]
    our_milliseconds: float
    quantized_layers: int
    ran_in_float: list[str]  # though the file holds them quantized
    uncompared: list[str]  # outputs behind an operator that only the runtime has


def check_has_runtime(path: Path, target: str | None) -> None:
    loaded = dict.fromkeys(e for name in RUNTIMES for e in PROFILES[name].loads)
    if path.suffix.lower() not in loaded:
        raise ModelError(
            f"{path}: there is no runtime to verify this format on. "
            f"Name a file that ends in one of {', '.join(loaded)}."
        )
    if target and target_for(path, target) != target:
        raise ModelError(
            f"{path}: --target {target} takes {' or '.join(PROFILES[target].loads)} files. "
            "Quantize the float model for that target, or leave the flag out."
        )


def choose_target(path: Path, model: ir.Model, wanted: str | None, device: str | None) -> str:
    """The tools of a target that is asked for by name must be installed."""
    target = wanted or stored_target(model, path)
    if target == OUR_KERNELS:  # which are the other side of the comparison
        target = target_for(path, None)
    if device and target not in COMPILERS:
        raise ModelError(f"--device is for --target {' or '.join(COMPILERS)}. Leave it out.")
    tool = COMPILERS.get(target) or RUNTIMES[target]
    if (wanted or device) and tool.package:
        with _blaming(tool.name, path):
            tool.package.require()
    return target


def compile_for(target: str, path: Path, device: str | None) -> Compiled | None:
    """None if the target has no compiler that is installed."""
    compiler = COMPILERS.get(target)
    if compiler is None or not compiler.package.is_installed:
        return None
    with scratch_folder() as folder, _blaming(compiler.name, path):
        return call(compiler.compile, path, device or compiler.default_device, folder)


def verify(
    path: Path,
    model: ir.Model,
    target: str,
    samples: Iterable[Sample],
    classes: int | None,
    threads: int,
) -> Verification:
    """`model` is what `path` holds."""
    ours, runtime = runnable(model), runtime_for(target)
    session, names = Session(ours, threads=threads), list(map(name_of, model.graph.outputs))
    tallies = [tally for tally in output_tallies(ours, classes) if tally.name in names]
    first, example, count, largest, stream = None, {}, 0, [0.0] * len(tallies), iter(samples)
    while batch := list(itertools.islice(stream, _SAMPLES_AT_ONCE)):
        feeds = [{name: sample.inputs[name] for name in session.input_names} for sample in batch]
        trial = Trial(runtime.load, path, feeds, threads)
        if first is None and not runtime.stands_in_for:
            trial = replace(trial, turns=_TURNS, seconds=_SECONDS, inspect=True)
        with _blaming(runtime.name, path):
            if runtime.package:
                runtime.package.require()
            outcome = call(run_trial, trial)
        first, example = first or outcome, example or feeds[0]
        for sample, inputs, theirs in zip(batch, feeds, outcome.outputs, strict=True):
            wanted = real_outputs(ours, session.run(inputs))
            got = real_outputs(model, dict(zip(names, theirs, strict=True)))
            for at, tally in enumerate(tallies):
                a, b = wanted[tally.name], got[tally.name]
                for (_, row), (_, other) in zip(sample.rows_of(a), sample.rows_of(b), strict=False):
                    tally.add(row, other)
                largest[at] = float(np.maximum(largest[at], _largest_gap(a, b)))
            count += len(sample.members) or 1
    if first is None:
        raise DataError("none of the samples can be read. Name others with --data.")
    if session.isa not in available_isas():  # a .c file is compared with its numpy specification
        session = Session(ours, threads, available_isas()[0])
    (times,) = time_in_turns([partial(session.run, example)], _SECONDS, 3, 3 * _TURNS)
    layers = [node for node in model.graph if is_layer(node)]
    floats = [node for node in layers if not has_integer_weights(node)]
    meant_float = {name_of(item) for node in floats for item in (node, *node.outputs)}
    return Verification(
        runtime,
        first,
        session.isa,
        count,
        [tally.result() for tally in tallies],
        largest,
        min(times),
        len(layers) - len(floats),
        [known[0] for known in first.insight.float_layers if meant_float.isdisjoint(known)],
        [name for name in names if name not in session.output_names],
    )


def _largest_gap(a: np.ndarray, b: np.ndarray) -> float:
    return np.abs(a.astype(np.float64) - b).max(initial=0) if a.shape == b.shape else np.inf


@contextmanager
def _blaming(tool: str, path: Path) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise ModelError(f"verifying {path} needs {tool}, but {error}") from error
    except Failure as error:
        raise ModelError(f"{path}: {tool} {error}".rstrip()) from error
