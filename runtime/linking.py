"""Joins integer and float segments into one native program, for inputs of known sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from . import floats
from .floats.strided import DTYPES, FLOAT, Strided
from .gates import with_fused_gates
from .graph.nodes import name_of
from .lowering.state import Lowering
from .native_graph import BYTES, NativeBuilder, NativeGraph, NativeNode, Slot, as_field, last_axis
from .program import Blank, Inputs, Program
from .segments import FloatSegment


class Linked(NamedTuple):
    """Its inputs and outputs are dense, and have the model's own types and order of axes."""

    graph: NativeGraph
    outputs: list[Blank]


@dataclass(frozen=True)
class Linker:
    """It keeps copies of the float nodes, so the model may change afterwards."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    segments: Sequence[Program | FloatSegment]
    values: dict[str, ir.Value]
    opset: int

    @classmethod
    def of(
        cls,
        lowering: Lowering,
        segments: Sequence[Program | FloatSegment],
        inputs: Sequence[str],
        outputs: Sequence[str],
    ) -> "Linker":
        """Raises ModelError for a float operator that has no native form."""
        varying, values, copies = set(inputs), {}, []

        def copy(value: ir.Value | None) -> ir.Value | None:
            if value is not None and value.name and value.name not in values:
                values[value.name] = ir.Value(name=value.name, const_value=value.const_value)
            return values.get(name_of(value))

        def copy_node(node: ir.Node) -> ir.Node:
            reads, made = (
                list(map(copy, node.inputs)),
                [ir.Value(name=v.name) for v in node.outputs],
            )
            values.update((value.name, value) for value in made if value.name)
            return ir.Node(
                "", node.op_type, reads, node.attributes.values(), outputs=made, name=node.name
            )

        for segment in segments:
            if isinstance(segment, Program):
                varying.update(segment.outputs)
            else:
                floats.require_rules(segment.nodes, varying, lowering.opset)
                segment = replace(segment, nodes=tuple(map(copy_node, segment.nodes)))
            for name in (*segment.inputs, *segment.outputs):
                copy(lowering.values.get(name))
            copies.append(segment)
        return cls(tuple(inputs), tuple(outputs), copies, values, lowering.opset)

    def link(self, inputs: Inputs) -> Linked:
        """Raises ModelError, or another of MALFORMED, if it cannot be built for these."""
        state = _Tensors(self.values)
        given = [state.add_input(name, inputs[name]) for name in self.inputs]
        for segment in self.segments:
            if isinstance(segment, Program):
                slots = {name: state.for_integers(name) for name in segment.inputs}
                for name, slot in segment.add_to(state.builder, slots).items():
                    state.add_result(name, slot)
            else:
                for node in segment.nodes:
                    floats.add_node(state.builder, node, state.floats, self.opset)
        made = [state.add_output(name) for name in self.outputs]
        graph = with_fused_gates(state.builder.finish(given, made))
        graph = graph._replace(nodes=[_compacted(node, graph) for node in graph.nodes])
        results = map(state.tensor, self.outputs)
        return Linked(graph, [Blank(x.shape, x.dtype) for x in results])


class _Tensors:
    """Those that pass between segments. Integers get every form that might be asked for, and
    `NativeBuilder.finish` drops the conversions that nothing reads."""

    def __init__(self, values: dict[str, ir.Value]) -> None:
        self.builder, self._values = NativeBuilder(), values
        self.floats: dict[str, Strided] = {}
        self._given: dict[str, Slot] = {}  # the caller's integers
        self._pixels: dict[str, Slot] = {}
        self._taken: set[int] = set()  # as an input or an output

    def tensor(self, name: str) -> Strided:
        self.builder.name = name
        return self.floats.get(name) or floats.tensor_of(self.builder, self._values[name], {})

    def add_input(self, name: str, given: np.ndarray | Blank) -> Slot:
        shape, dtype, self.builder.name = given.shape, given.dtype, name
        if dtype not in DTYPES:
            raise ValueError(f"input '{name}' is {dtype}")
        if dtype == FLOAT:
            slot = self.builder.slot((math.prod(shape),), FLOAT)
            self.floats[name] = Strided.of(self.builder, slot._replace(shape=shape))
        else:
            slot = self._given[name] = self.builder.slot(
                (math.prod(shape) * dtype.itemsize,), BYTES
            )
            self._hold_whole(name, slot, Blank(shape, dtype))
        self._taken.add(slot.number)
        return slot

    def add_result(self, name: str, slot: Slot) -> None:
        """Of an integer segment."""
        self.builder.name = name
        if slot.dtype == FLOAT:
            self.floats[name] = Strided.of(self.builder, slot)
            return
        if slot.channel_axis != last_axis(slot.shape):
            slot = self.builder.with_channel_axis(slot, 1)
        self._pixels[name] = slot
        self._hold_whole(name, slot, Blank(slot.shape, slot.dtype))

    def for_integers(self, name: str) -> Slot:
        x = self.tensor(name)
        if x.dtype == FLOAT:
            return x.dense()
        is_image = x.ndim == 4 and x.shape[3] <= 4 < x.shape[1]
        source, like = self._given.get(name) or x.dense(), Blank(x.shape, x.dtype)
        return self._convert(source, like, x.shape, x.dtype, 3 if is_image else 1)

    def add_output(self, name: str) -> Slot:
        x = self.tensor(name)
        if x.dtype != FLOAT:
            source, like = self._pixels.get(name) or x.dense(), Blank(x.shape, x.dtype)
            return self._convert(source, like, (x.size * x.dtype.itemsize,), BYTES)
        slot = x.dense()
        if slot.number in self._taken or self._is_constant(slot):
            slot = x.copied().dense()
        self._taken.add(slot.number)
        return slot

    def _is_constant(self, slot: Slot) -> bool:
        return any(n.output == slot.number and n.kind == "values" for n in self.builder.nodes)

    def _hold_whole(self, name: str, source: Slot, like: Blank) -> None:
        words = self._convert(source, like, (math.prod(like.shape),), FLOAT)
        self.floats[name] = Strided.of(self.builder, words._replace(shape=like.shape), like.dtype)

    def _convert(
        self, source: Slot, like: Blank, shape: tuple[int, ...], dtype: np.dtype, axis: int = 1
    ) -> Slot:
        """Codes of 8 or 16 bits have no sign while they are stored as pixels."""
        to_codes = dtype not in (FLOAT, BYTES) and dtype.itemsize <= 2
        return self.builder.node(
            "convert",
            [source],
            shape,
            dtype,
            axis,
            count=math.prod(like.shape),
            bits=min(8 * like.dtype.itemsize, 32),
            signed=like.dtype.kind == "i" and not to_codes,
            channels_last=max(source.channel_axis, axis) > 1,
        )


def _compacted(node: NativeNode, graph: NativeGraph) -> NativeNode:
    """A wide table takes two bytes for a code. A gather takes one source for each "run" of
    channels that stay side by side."""
    if node.kind == "wide_lookup":
        return node._replace(fields={"table": node.fields["table"].astype("<u2").view(np.uint8)})
    if node.kind != "gather":
        return node
    source = node.fields["source"]
    follows = source[1:] == np.where(source[:-1] < 0, -1, source[:-1] + 1)
    starts = np.append(0, 1 + np.flatnonzero(~follows))
    channels = [graph.tensors[number][4] for number in (*node.inputs, node.output)]
    run = int(np.gcd.reduce(np.concatenate([channels, starts, source[starts].clip(min=0)])))
    fields = {"source": as_field(source[::run]), "run": as_field(run)}
    return node._replace(fields=node.fields | fields)
