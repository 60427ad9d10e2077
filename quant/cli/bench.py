"""Measure a model's latency and throughput."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from . import flags

if TYPE_CHECKING:
    import numpy as np
    import onnx_ir as ir

    from ...runtime import Session

_SECONDS = 2.0
_NAME_WIDTH = 40
_BATCH = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a float or INT8 model")
    parser.add_argument("--layers", action="store_true", help="also time each layer")
    flags.add(parser, "--input-shape", "--weights", "--threads")


def main(args: argparse.Namespace) -> int:
    from statistics import median

    from ...datasets.inputs import show_shape
    from ...runtime import Session, available_isas
    from ...runtime.graph.foreign import runnable
    from ...runtime.graph.qdq import is_quantized
    from ...runtime.program_file import is_program_file
    from ..common.stopwatch import time_in_turns
    from ..inputs.models import load_model, to_run
    from ..report.text import table
    from ..report.words import counted

    model = runnable(load_model(args.model, args.weights))
    inputs = random_inputs(model, args)
    session = Session(to_run(model, args.model), args.threads, available_isas()[0])
    session.run(inputs)  # the first run plans memory and fills caches
    (times,) = time_in_turns([lambda: session.run(inputs)], _SECONDS, least=5, most=2000)
    is_native = is_quantized(model) or is_program_file(args.model)
    engine = f"{session.isa} kernels" if is_native else "float, in onnxruntime"
    runs = counted(len(times), "run")
    rows = [
        ("Model", [str(args.model)]),
        ("Inputs", [f"{name}: {show_shape(array.shape)}" for name, array in inputs.items()]),
        ("Runs on", [f"{engine}, {counted(args.threads, 'thread')}"]),
        ("Latency", [f"median {median(times):.3f} ms, best {min(times):.3f} ms, of {runs}"]),
        ("Throughput", _throughput(session, model, inputs, median(times))),
    ]
    print(table(rows))
    if args.layers:
        print(f"\n{_layer_table(session, inputs, args.threads)}")
    return 0


def _throughput(
    session: "Session", model: "ir.Model", inputs: "dict[str, np.ndarray]", latency: float
) -> list[str]:
    """Where the batch is open, one sample and several take turns."""
    from statistics import median

    import numpy as np

    from ...runtime.errors import ModelError
    from ..common.stopwatch import time_in_turns

    def rate(size: int, milliseconds: float) -> str:
        return f"{1000 * size / milliseconds:,.1f} samples a second at batch {size}"

    shapes = [value.shape for value in model.graph.inputs if value.name in inputs]
    size = next((len(array) for array in inputs.values() if array.ndim), 1)
    if size > 1 or not all(shape and shape.is_dynamic(0) for shape in shapes):
        return [rate(size, latency)]
    try:
        batch = {name: np.concatenate([array] * _BATCH) for name, array in inputs.items()}
        session.run(batch)
    except MemoryError:
        return [rate(1, latency), f"batch {_BATCH} fails: out of memory"]
    except ModelError as error:  # exporters often open the input's batch and nothing else
        return [rate(1, latency), f"batch {_BATCH} fails: {str(error).splitlines()[0]}"]
    runs = [lambda: session.run(inputs), lambda: session.run(batch)]
    alone, together = time_in_turns(runs, _SECONDS, least=3, most=500)
    return [rate(1, median(alone)), rate(_BATCH, median(together))]


def _layer_table(session: "Session", inputs: "dict[str, np.ndarray]", threads: int) -> str:
    from ...runtime.timing import time_layers
    from ..report.words import counted, printable

    layers, roofline = time_layers(session, inputs, _SECONDS)
    if not layers:
        return "The model computes nothing."
    total = sum(layer.seconds for layer in layers)
    everything = layers[0]._make(("Total", "", sum(layer.macs for layer in layers), total))
    figures = f"{'ms':>8}{'Time':>7}{'MMAC':>9}{'GMAC/s':>8}{'Roofline':>9}"
    lines = [f"{'Layer':<{_NAME_WIDTH}} {'Kernel':<16}{figures}"]
    for name, kernel, macs, seconds in [*layers, everything]:
        shown = printable(name if len(name) <= _NAME_WIDTH else "..." + name[3 - _NAME_WIDTH :])
        line = f"{shown:<{_NAME_WIDTH}} {kernel:<16}{1000 * seconds:8.3f}{seconds / total:7.1%}"
        if macs:
            rate = macs / seconds
            line += f"{macs / 1e6:9.2f}{rate / 1e9:8.1f}{rate / (roofline * threads):9.0%}"
        lines.append(line)
    note = "What runs in onnxruntime is timed as a whole, and named after its outputs."
    if everything.macs:
        note = (
            f"The roofline is {roofline / 1e9:.0f} GMAC/s, measured on one core, times "
            f"{counted(threads, 'thread')}.\nWinograd layers can pass it, as they skip most of the "
            "multiplications that are counted."
        )
    return "\n".join([*lines, f"\nEach layer's best time. {note}"])


def random_inputs(
    model: "ir.Model", args: argparse.Namespace, seed: int = 0
) -> "dict[str, np.ndarray]":
    """Noise for images and floats. Other integers may be indices, for which 0 is always valid."""
    import numpy as np

    from ...datasets import DataError, Sample
    from ..inputs.feeding import plan_feeding
    from ..inputs.preprocessing import DataOptions

    feeder, choice = plan_feeding(model, DataOptions(input_shape=flags.input_shapes(args)), 1)
    random = np.random.default_rng(seed)
    inputs = {}
    for spec in [choice.preprocessing.input] if choice else feeder.inputs:
        if spec.shape is None or None in spec.shape[1:]:
            raise DataError(f"input {spec} has open sizes. Fill them in with --input-shape.")
        shape = [size or 1 for size in spec.shape]
        span = 1 if spec.dtype.kind == "f" else 127 if spec.layout else 0
        inputs[spec.name] = np.asarray(span * random.random(shape), spec.dtype)
    if feeder.check:
        feeder.check(Sample("the input", inputs))
    return inputs
