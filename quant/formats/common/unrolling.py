"""Spells LSTM, GRU and RNN out step by step, in float, for the formats that have no such layer."""

import functools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from ....runtime import ModelError
from ....runtime.graph.nodes import attribute, constant_of, is_op, name_of, operand
from ....runtime.graph.shapes import shape_of
from .shaped_builder import ShapedBuilder, blaming, sizes

_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_MOST_STEPS = 1024  # of all layers and directions together; each takes about 15 operators


def unrolled(model: ir.Model) -> ir.Model:
    """A copy without recurrent layers, or the model itself if it has none. Sizes must be fixed."""
    if not any(is_op(node, *_ACTIVATIONS) for node in model.graph):
        return model
    model = model.clone()
    builder, room = ShapedBuilder(model.graph), _MOST_STEPS
    for node in [node for node in model.graph if is_op(node, *_ACTIVATIONS)]:
        with blaming(f"{node.op_type} node '{name_of(node)}'"):
            if obstacle := _obstacle(node, room):
                raise ModelError(f"it cannot be unrolled, since {obstacle}. Write .onnx instead.")
            builder.before, room = node, room - _step_count(node)
            for old, new in zip(node.outputs, _results(node, builder), strict=False):
                if name := old.name:
                    old.replace_all_uses_with(new, replace_graph_outputs=True)
                    old.name, new.name = builder.unique(name), name
                    new.metadata_props.update(old.metadata_props)
    common.RemoveUnusedNodesPass()(model)
    return model


def _directions(node: ir.Node) -> list[str]:
    direction = attribute(node, "direction", "forward")
    return ["forward", "reverse"] if direction == "bidirectional" else [direction]


def _step_count(node: ir.Node) -> int:
    assert node.inputs[0] is not None
    return sizes(node.inputs[0])[0] * len(_directions(node))


def _obstacle(node: ir.Node, room: int) -> str | None:
    x, lengths, peepholes = (operand(node, index) for index in (0, 4, 7))
    shape = x and shape_of(x)
    if x is None or x.dtype != ir.DataType.FLOAT or not shape or None in shape:
        return "its input is not float32 of a fixed shape"
    if any(value and constant_of(value) is None for value in node.inputs[1:5]):
        return "its weights or lengths are computed"
    if lengths and np.any(constant_of(lengths) != shape[0]):
        return "its sequences end early"
    if peepholes or any(attribute(node, key) for key in ("clip", "input_forget", "layout")):
        return "it has peepholes, clip, input_forget or layout"
    if {name.title() for name in attribute(node, "activations", ())} - {"Relu", "Sigmoid", "Tanh"}:
        return "it has other activations than Relu, Sigmoid and Tanh"
    if _step_count(node) > room:
        return f"the model has over {_MOST_STEPS:,} steps in all"
    return None


def _results(node: ir.Node, builder: ShapedBuilder) -> list[ir.Value]:
    """The hidden state of every step, and then each last state."""
    histories, lasts = [], []
    for index, direction in enumerate(_directions(node)):
        cell, history = _Cell(node, builder, index), {}
        steps, states = range(cell.steps), cell.first_states()
        for step in reversed(steps) if direction == "reverse" else steps:
            states = cell.next_states(step, *states)
            history[step] = states[0]
        histories.append([history[step] for step in steps])
        lasts.append(states)

    def stacked(parts: Sequence[ir.Value], *leading: int) -> ir.Value:
        name = f"{name_of(node)}.states"
        whole = builder.op("Concat", *parts, name=name, axis=0) if parts[1:] else parts[0]
        return builder.reshape(whole, [*leading, len(lasts), *sizes(parts[0])], name)

    by_step = [state for states in zip(*histories, strict=True) for state in states]
    return [stacked(by_step, len(histories[0])), *map(stacked, zip(*lasts, strict=True))]


class _Cell:
    """One direction of a layer. A state is [batch, hidden]."""

    def __init__(self, node: ir.Node, builder: ShapedBuilder, index: int) -> None:
        self.node, self.builder, self.index = node, builder, index
        self._bound = functools.cache(lambda number: builder.ints([number], "bound"))
        x, (weights, recurrence, bias) = node.inputs[0], (operand(node, i) for i in (1, 2, 3))
        w, r, b = map(constant_of, (weights, recurrence, bias))
        assert x is not None and w is not None and r is not None
        (self.steps, self.batch, features), (_, rows, self.hidden) = sizes(x), r.shape
        biases = np.zeros((2, rows), np.float32) if b is None else b[index].reshape(2, rows)
        usual = _ACTIVATIONS[node.op_type]
        names = attribute(node, "activations", 2 * usual)[index * len(usual) :]
        self.functions = [name.title() for name in names[: len(usual)]]
        self.resets_first = node.op_type == "GRU" and not attribute(node, "linear_before_reset")
        first = 2 * self.hidden if self.resets_first else rows
        self.recurrent = self._constants(r[index, :first], biases[1, :first])
        self.after_reset = self._constants(r[index, first:], biases[1, first:])
        lined_up = builder.reshape(x, [self.steps * self.batch, features])
        self.projected = self._op("Gemm", lined_up, *self._constants(w[index], biases[0]), transB=1)

    def first_states(self) -> list[ir.Value]:
        states, shape = [], [self.batch, self.hidden]
        for position in (5, 6)[: 1 + (self.node.op_type == "LSTM")]:
            given = operand(self.node, position)
            if given is None:
                states += self._constants(np.zeros(shape, np.float32))
            elif (array := constant_of(given)) is not None:
                states += self._constants(array[self.index])
            else:
                states.append(self.builder.reshape(self._part(given, 0, self.index, 1), shape))
        return states

    def next_states(self, step: int, h: ir.Value, c: ir.Value | None = None) -> list[ir.Value]:
        op, (gate, *others) = self._op, self.functions
        given = self._part(self.projected, 0, step * self.batch, self.batch)
        kept = op("Gemm", h, *self.recurrent, transB=1)
        if self.node.op_type == "RNN":
            return [op(gate, op("Add", given, kept))]
        if self.node.op_type == "LSTM":
            sums = op("Add", given, kept)
            gates = op(gate, self._gates(sums, 0, 3))
            entering, leaving, staying = (self._gates(gates, at) for at in range(3))
            new = op("Mul", entering, op(others[0], self._gates(sums, 3)))
            c = op("Add", op("Mul", staying, c), new)
            return [op("Mul", leaving, op(others[1], c)), c]
        gates = op(gate, op("Add", self._gates(given, 0, 2), self._gates(kept, 0, 2)))
        staying, reset = self._gates(gates, 0), self._gates(gates, 1)
        if self.resets_first:
            kept = op("Gemm", op("Mul", reset, h), *self.after_reset, transB=1)
        else:
            kept = op("Mul", reset, self._gates(kept, 2))
        new = op(others[0], op("Add", self._gates(given, 2), kept))
        return [op("Add", new, op("Mul", staying, op("Sub", h, new)))]

    def _op(self, op_type: str, *inputs: ir.Value | None, **attributes: int) -> ir.Value:
        name = f"{name_of(self.node)}.{op_type}"
        return self.builder.op(op_type, *inputs, name=name, **attributes)

    def _constants(self, *arrays: np.ndarray) -> list[ir.Value]:
        return [self.builder.constant(array, f"{name_of(self.node)}.weight") for array in arrays]

    def _part(self, x: ir.Value, axis: int, start: int, count: int) -> ir.Value:
        if sizes(x)[axis] == count:
            return x
        return self._op("Slice", x, *map(self._bound, (start, start + count, axis)))

    def _gates(self, x: ir.Value, first: int, count: int = 1) -> ir.Value:
        return self._part(x, 1, first * self.hidden, count * self.hidden)
