"""From a QDQ model to a listing, by way of the runtime's lowering."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ....runtime.fixed_point import check_widths
from ....runtime.graph.nodes import is_op, name_of
from ....runtime.graph.shapes import rank_of
from ....runtime.lowering import lower
from ....runtime.native_graph import NativeBuilder, Shape, Slot
from ....runtime.ops.attention import Attend
from ....runtime.ops.boundary import Dequantize, Prologue, Quantize
from ....runtime.ops.deferred import Deferred
from ....runtime.ops.embedding import Embed
from ....runtime.ops.resize import ResizeLinear
from ....runtime.program import Op, Program
from ....runtime.segments import FloatSegment, reads, split_segments
from .ends import drop_input_casts
from .floats import FloatTensor, Section, blended, compute, moved
from .integer import add_calls
from .listing import Buffer, Calls, IoTensor, Listing, around
from .moves import duplicate

Export = Dequantize | ResizeLinear  # the operators that give floats
_NODES_NAMED = 3


def translate(model: ir.Model) -> Listing:
    """The model's inputs must have fixed shapes."""
    _check_nodes(model.graph)
    model = model.clone()
    drop_input_casts(model.graph)
    lowering, listing, tensors = lower(model), Listing(), {}
    segments = split_segments(lowering)
    _check_segments(segments)
    for value in model.graph.inputs:
        assert value.shape is not None and value.dtype is not None
        name, shape = name_of(value), value.shape.numpy()
        tensors[name] = FloatTensor(Buffer.of(np.float32, shape), shape, value.dtype.numpy())
        listing.floats.inputs.append(IoTensor(name, shape, tensors[name].buffer))
    body, results = listing.before, [name_of(value) for value in model.graph.outputs]
    for segment in segments:
        if isinstance(segment, Program):
            _Core(listing, tensors).add(segment, results)
            body = listing.after
        else:
            Section(body, lowering, tensors).add(segment)
    for name in results:
        body.layer = name
        buffer = _own(body, tensors[name].buffer, [*listing.floats.inputs, *listing.floats.outputs])
        listing.floats.outputs.append(IoTensor(name, tensors[name].shape, buffer))
    return listing


def _check_nodes(graph: ir.Graph) -> None:
    """Refuses what the runtime may lower, and C has no kernel for."""
    for node in graph:
        if (
            is_op(node, "AveragePool", "Conv", "ConvTranspose")
            and (rank_of(node.outputs[0]) or 0) > 4
        ):
            raise ModelError(
                f"node '{name_of(node)}' ({node.op_type}) has more than two spatial axes, and the "
                "C export has no kernel for that. Write .onnx or .xml instead."
            )


def _check_segments(segments: Sequence[Program | FloatSegment]) -> None:
    programs = [index for index, segment in enumerate(segments) if isinstance(segment, Program)]
    if not programs:
        raise ModelError("C is written from INT8 models only. Run `quantize` with this output.")
    for op in (op for segment in segments if isinstance(segment, Program) for op in segment.ops):
        if isinstance(op, Embed) or (isinstance(op, Attend) and op.inputs[3:]):
            raise ModelError(
                f"node '{op.name}' reads token numbers or a computed mask, which the C export's "
                "entry points cannot take. Write .onnx, .xml or .tflite instead."
            )
    if len(programs) == 1:
        return
    first, *between, second = segments[programs[0] : programs[1] + 1]
    nodes = [n for segment in between if isinstance(segment, FloatSegment) for n in segment.nodes]
    needed, found = set(second.inputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(map(name_of, node.outputs)):
            needed.update(reads(node))
            found.insert(0, node)
    varying, names = set(first.outputs), []
    for node in found:
        if not varying.isdisjoint(reads(node)):
            varying.update(map(name_of, node.outputs))
            names += [f"{node.op_type} '{name_of(node)}'"] * ("Linear" not in node.op_type)
    culprits = ", ".join(names[:_NODES_NAMED]) or f"'{second.inputs[0]}'"
    raise ModelError(
        f"{culprits}{' and more' * (len(names) > _NODES_NAMED)} would run in float between integer "
        "layers, and the C export's integer part uses no floating point. Drop any --keep-float "
        "that matches, replace the operator, or write .onnx, which can mix the two."
    )


def _own(body: Calls, buffer: Buffer, ports: Sequence[IoTensor]) -> Buffer:
    """A buffer for an output. It cannot be a constant, or another parameter as well."""
    is_taken = buffer.constant is not None or any(port.buffer is buffer for port in ports)
    return duplicate(body, buffer) if is_taken else buffer


class _Core:
    """The integer program, with what `net_run` does to its inputs and to its outputs."""

    def __init__(self, listing: Listing, tensors: dict[str, FloatTensor]) -> None:
        self.listing, self.tensors = listing, tensors
        self.builder = NativeBuilder()
        self.slots: dict[str, Slot] = {}
        self.buffers: dict[int, Buffer] = {}

    def add(self, program: Program, results: list[str]) -> None:
        check_widths(program)
        given = {name: self.tensors[name].shape for name in program.inputs}
        program.check({name: np.broadcast_to(0, shape) for name, shape in given.items()})
        imports = [op for op in program.ops if isinstance(op, Quantize)]
        for op in sorted(imports, key=lambda op: list(self.tensors).index(op.inputs[0])):
            self.slots[op.output] = self._import(op)
        exports: list[tuple[Export, Shape, Slot]] = []
        for op in program.ops:
            if op not in imports and (export := self._build(op, given, program.outputs)):
                exports.append(export)
        order = [*results, *program.outputs]
        exports.sort(key=lambda export: order.index(export[0].output))
        native = self.builder.finish([], [slot for _, _, slot in exports])
        add_calls(self.listing.integer, native, self.buffers)
        for op, shape, slot in exports:
            self.tensors[op.output] = self._export(op, shape, self.buffers[slot.number])

    def _build(
        self, op: Op, given: dict[str, Shape], outputs: Sequence[str]
    ) -> tuple[Export, Shape, Slot] | None:
        """Adds `op` to the native graph. One that gives floats is returned instead, with its
        integer input in ONNX's order of axes."""
        if isinstance(op, Deferred):
            op = op.make(*(given[n] if n in given else self.slots[n].shape for n in op.inputs[1:]))
        gives_floats = isinstance(op, Export) and getattr(op, "rounding", None) is None
        if (op.output in outputs) != gives_floats or not self.slots.keys() >= set(op.inputs):
            raise ModelError(
                f"at '{op.name}' a tensor of integers passes to or from a float operator. "
                "Quantize the float model with eightfold."
            )
        self.builder.name, slots = op.name, [self.slots[name] for name in op.inputs]
        if isinstance(op, Export) and gives_floats:
            return op, slots[0].shape, self.builder.move(np.ravel, *slots)
        self.slots[op.output] = op.add_to(self.builder, *slots)
        return None

    def _import(self, op: Quantize) -> Slot:
        """`net_run` does the prologue's arithmetic, and `net_run_int8` its padding."""
        x, prologue = self.tensors[op.inputs[0]], op.prologue or Prologue()
        codes, zero = Buffer.of(np.int8, x.shape), op.encoding.zero_point - 128
        multipliers, addends = np.broadcast_arrays(prologue.multiplier, prologue.addend)
        axis = 3 if prologue.channels_last else 1
        self.listing.before.layer = self.builder.name = op.inputs[0]
        self.listing.before.add(
            "quantize",
            x.buffer,
            codes,
            axis=around(x.shape, axis) if len(addends) > 1 else _whole(x.shape),
            multipliers=multipliers,
            addends=addends,
            scale=op.encoding.scale,
            zero=zero,
        )
        with np.errstate(divide="ignore"):
            encoding = op.encoding.scale / multipliers, zero + addends / op.encoding.scale
        self.listing.integers.inputs.append(IoTensor(op.inputs[0], x.shape, codes, *encoding, axis))
        flat = self.builder.slot((codes.size,), np.uint8)
        self.buffers[flat.number] = codes
        if op.prologue is None:
            return self.builder.move(lambda a: a.reshape(x.shape), flat)
        top, left, _, _ = prologue.pads

        def arrange(pixels: np.ndarray, border: np.ndarray) -> np.ndarray:
            image = np.moveaxis(pixels.reshape(x.shape), axis, 1)
            padded = np.broadcast_to(border[:, None, None], op.shape(x.shape)).copy()
            padded[:, :, top : top + image.shape[2], left : left + image.shape[3]] = image
            return padded

        fill = op.encoding.quantize(addends)
        border = self.builder.node("constant", [], fill.shape, np.uint8, codes=fill)
        return self.builder.move(arrange, flat, border)

    def _export(self, op: Export, shape: Shape, codes: Buffer) -> FloatTensor:
        listing, real = self.listing, op.real if isinstance(op, ResizeLinear) else op
        listing.integer.layer = listing.after.layer = op.output
        codes = _own(listing.integer, codes, [*listing.integers.inputs, *listing.integers.outputs])
        is_sums = codes.dtype == np.int32
        zero = 0 if is_sums else real.zero - 128
        scales, addends = np.broadcast_arrays(real.scale, real.addend)
        encoding = scales, zero - addends / np.where(scales == 0, np.float32(1), scales)
        port = IoTensor(op.output, shape, codes, *encoding, real.axis % max(len(shape), 1))
        y = compute(
            listing.after,
            "dequantize",
            shape,
            codes,
            axis=around(shape, real.axis) if len(scales) > 1 else _whole(shape),
            scales=scales,
            addends=addends,
            low=real.low,
            high=real.high,
            zero=zero,
            is_sums=is_sums,
        )
        if isinstance(op, ResizeLinear):
            port = dataclasses.replace(port, name=f"input of {op.name}")
            order = [0, 2, 3, 1] if op.channels_last else [0, 1, 2, 3]
            places = op.sampling.places(shape)
            y = moved(listing.after, y, lambda a: a.transpose(order))
            y = blended(listing.after, y, [places[axis] for axis in order])
        listing.integers.outputs.append(port)
        return y


def _whole(shape: Shape) -> dict[str, int]:
    return {"outer": 1, "size": 1, "inner": math.prod(shape)}
