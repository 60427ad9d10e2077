"""Writes .e8 files, with inputs and the reference's outputs, for tests/runtime/native/.

Usage: python -m support.replay FOLDER [MODEL]...   (with tests/ on PYTHONPATH)
"""

import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir

from eightfold.quant import load_model
from eightfold.runtime import Session
from eightfold.runtime.graph.shapes import shape_of
from eightfold.runtime.linking import Linker
from eightfold.runtime.lowering import lower
from eightfold.runtime.program_file import program_bytes
from eightfold.runtime.segments import split_segments
from support.float_cases import FLOAT_CASES, float_case
from support.networks import KERNEL_NETWORKS, random_layer, random_wide_layer
from support.qdq import QdqBuilder

RANDOM_LAYERS = [random_layer] * 60 + [random_wide_layer] * 15


def write_program(model, feeds, path):
    """With the sizes of `feeds`, and without the simplifying that `save_model` does."""
    model = model.clone()
    for value in model.graph.inputs:
        value.shape = ir.Shape(feeds[value.name].shape)
    path.write_bytes(b"".join(program_bytes(model)))
    return path


def native_graph(model, feeds):
    """What the core is given for a model."""
    lowering, outputs = lower(model), [value.name for value in model.graph.outputs]
    return Linker.of(lowering, split_segments(lowering), list(feeds), outputs).link(feeds).graph


def dump(model, feeds, path, isa="reference"):
    session = Session(write_program(model, feeds, path), isa=isa)
    sides = {"input": map(feeds.get, session.input_names), "output": session.run(feeds).values()}
    for side, arrays in sides.items():
        for index, array in enumerate(arrays):
            Path(f"{path}.{side}{index}").write_bytes(array.tobytes())


def main(folder, *models):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, network in enumerate([*KERNEL_NETWORKS, *RANDOM_LAYERS]):
        b = QdqBuilder(seed)
        dump(b.model(*network(b)), b.feeds, folder / f"{network.__name__}-{seed}.e8")
    for name in FLOAT_CASES:  # which test_floats.py holds to onnxruntime
        proto, feeds = float_case(name)
        dump(ir.from_proto(proto), feeds, folder / f"float-{name}.e8", isa="portable")
    for path in models:
        model, rng = load_model(path), np.random.default_rng(0)
        sizes = {v.name: [n or 1 for n in shape_of(v)] for v in model.graph.inputs}
        feeds = {name: rng.normal(size=size).astype(np.float32) for name, size in sizes.items()}
        dump(model, feeds, folder / f"{path.stem}.e8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
