"""Writes programs, with inputs and the reference's outputs, for tests/runtime/native/replay.cpp.

Usage: python -m support.replay FOLDER [MODEL.onnx]...   (with tests/ on PYTHONPATH)
"""

import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir

from eightfold.runtime.lowering import lower
from eightfold.runtime.native_graph import TYPES
from eightfold.runtime.native_runner import as_buffer
from eightfold.runtime.program import Program, ReferenceRunner
from eightfold.runtime.segments import split_segments
from support.networks import KERNEL_NETWORKS, random_layer, random_wide_layer
from support.qdq import QdqBuilder

RANDOM_LAYERS = [random_layer] * 60 + [random_wide_layer] * 15


def pack(item):
    """A number is an int64. Anything else starts with its length, but a tuple is just its parts."""
    if isinstance(item, int):
        return item.to_bytes(8, "little", signed=True)
    if isinstance(item, str):
        item = item.encode()
    if isinstance(item, bytes):
        return pack(len(item)) + item
    parts = b"".join(map(pack, item))
    return parts if isinstance(item, tuple) else pack(len(item)) + parts


def dump(model, feeds, path):
    (program,) = split_segments(lower(model))
    assert isinstance(program, Program)
    native, expected = program.build(feeds), ReferenceRunner(program).run(feeds)
    nodes = [
        (*node[:4], [(key, TYPES.index(a.dtype), a.tobytes()) for key, a in node.fields.items()])
        for node in native.nodes
    ]
    ends = [
        [
            (slot.number, as_buffer(arrays[name]).tobytes())
            for slot, name in zip(slots, names, strict=True)
        ]
        for slots, names, arrays in [
            (native.inputs, program.inputs, feeds),
            (native.outputs, program.outputs, expected),
        ]
    ]
    path.write_bytes(pack((native.tensors, nodes, *ends)))


def main(folder, *models):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, network in enumerate([*KERNEL_NETWORKS, *RANDOM_LAYERS]):
        b = QdqBuilder(seed)
        dump(b.model(*network(b)), b.feeds, folder / f"{network.__name__}-{seed}.program")
    for path in models:
        model, rng = ir.load(path), np.random.default_rng(0)
        sizes = {
            v.name: [n if isinstance(n, int) else 1 for n in v.shape] for v in model.graph.inputs
        }
        feeds = {name: rng.normal(size=size).astype(np.float32) for name, size in sizes.items()}
        dump(model, feeds, folder / f"{path.stem}.program")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
