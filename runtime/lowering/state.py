"""What the rules know about each value of the graph, and the operators emitted so far."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arithmetic import Rounding, all_codes, sign_bit, unsigned
from ..graph.attention import Attention, attention_from
from ..graph.clamps import clamps_after
from ..graph.encoding import INT8, INT16, UINT8, UINT16, Encoding, code_range
from ..graph.nodes import is_op, name_of, sole_consumer
from ..graph.qdq import DQ, Q, encoding_in, quantized_constant
from ..graph.shapes import shape_of, with_fresh_shapes
from ..ops.boundary import Dequantize, Quantize
from ..ops.elementwise import Lookup
from ..ops.mix import Formula, Mix
from ..ops.move import Constant
from ..program import Op


@dataclass(frozen=True)
class Codes:
    """A float value that is held as uint8 or uint16, with one scale or one for each channel."""

    tensor: str
    encoding: Encoding


@dataclass(frozen=True, eq=False)
class Sums:
    """A float value that is held as an int32 tensor. The fields are those of Dequantize."""

    tensor: str
    scale: np.ndarray
    addend: np.ndarray
    axis: int
    rank: int | None
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True)
class Integers:
    """A value of 8 or 16 bits, such as a QuantizeLinear's output. `dtype` is the graph's."""

    tensor: str
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class Tabled:
    """A float value that is values[tensor], in float64. It is not held until it is rounded."""

    tensor: str
    values: np.ndarray


@dataclass(frozen=True)
class OutputRounding:
    """The Q that an operator rounds into, after any clamps. `encoding` is as unsigned."""

    encoding: Encoding
    rounding: Rounding
    dtype: np.dtype
    nodes: tuple[ir.Node, ...]


Held = Codes | Sums | Integers


def held_encoding(node: ir.Node) -> tuple[Encoding, np.dtype] | None:
    """The one encoding of a Q or a DQ as uint8 or uint16, and the type of the graph's codes."""
    encoding = encoding_in(node)
    if not encoding or encoding.axis is not None:
        return None
    if encoding.dtype not in (UINT8, INT8, UINT16, INT16):
        return None
    if not 0 < encoding.scale < np.inf:
        raise ValueError(f"'{node.outputs[0].name}' has a scale of {encoding.scale}")
    return encoding.as_type(unsigned(encoding.dtype)), encoding.dtype


def any_wide(*parts: Held | OutputRounding | None) -> bool:
    """Whether any of these operands and results has 16-bit codes."""
    return any(isinstance(p, Codes | OutputRounding) and p.encoding.dtype == UINT16 for p in parts)


def finite_ratio(ratio: Any) -> Any:
    """`ratio`, of an input scale to an output scale, unless it has overflowed."""
    if not np.isfinite(ratio).all():
        raise ValueError("its output scale is too small for its input scales")
    return ratio


def rounding_after(value: ir.Value) -> OutputRounding | None:
    clamps, value, bounds = clamps_after(value)
    node = sole_consumer(value)
    if node is None or not is_op(node, Q) or not (found := held_encoding(node)):
        return None
    encoding, dtype = found
    low, high = (int(encoding.quantize(end)) for end in bounds)
    rounding = Rounding(encoding.zero_point, low, high, encoding.dtype)
    return OutputRounding(encoding, rounding, dtype, (*clamps, node))


def channel_rounding_after(value: ir.Value, channels: int) -> OutputRounding | None:
    """A Q and a DQ with a scale for each channel, which NNCF puts before depthwise convolutions.
    The channels must share their zero point and their bounds."""
    clamps, value, bounds = clamps_after(value)
    first = sole_consumer(value)
    second = first and sole_consumer(first.outputs[0])
    if not (first and second and is_op(first, Q) and is_op(second, DQ)):
        return None
    encoding = encoding_in(first)
    if not encoding or encoding != encoding_in(second) or encoding.dtype not in (INT8, UINT8):
        return None
    encoding, scales = encoding.as_type(UINT8), encoding.scale
    is_usable = np.all((scales > 0) & (scales < np.inf))
    if encoding.axis != 1 or len(scales) != channels or not is_usable:
        return None
    ends = encoding.quantize(np.array([0, *bounds], np.float32)[:, None])
    if (ends != ends[:, :1]).any():
        return None
    return OutputRounding(encoding, Rounding(*ends[:, 0].tolist()), UINT8, (*clamps, first, second))


class Lowering:
    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.ops: dict[str, Op] = {}
        self.held: dict[ir.Value, Held] = {}
        self.tabled: dict[ir.Value, Tabled] = {}
        self.opset = model.opset_imports.get("", model.opset_imports.get("ai.onnx", 1))
        self.absorbed: set[ir.Node] = set()
        self.values = {value.name: value for node in model.graph for value in node.outputs}
        self.values.update({value.name: value for value in model.graph.inputs})
        self.values.update(model.graph.initializers)

    def fresh(self, value: ir.Value | None) -> str:
        """A name for an integer tensor that no value of the graph has."""
        if not (name := name_of(value)):
            raise ValueError("an input or output is missing")
        while name in self.values or name in self.ops:
            name += "'"
        return name

    def emit(self, op: Op) -> str:
        self.ops[op.output] = op
        return op.output

    def held_codes(self, value: ir.Value | None) -> Codes | None:
        """The value, if it is a quantized activation with one scale."""
        held = value and self.held.get(value)
        return held if isinstance(held, Codes) and held.encoding.axis is None else None

    def codes(self, value: ir.Value | None) -> Codes | None:
        """The value as codes, if it is a quantized activation or constant with one scale."""
        if value is None:
            return None
        if held := self.held_codes(value):
            return held
        node, stored = value.producer(), quantized_constant(value)
        if node is None or stored is None or not (found := held_encoding(node)):
            return None
        codes = stored.codes.view(found[0].dtype) ^ sign_bit(found[1])
        op = Constant(name_of(node), (), self.fresh(value), np.asarray(codes))
        return Codes(self.emit(op), found[0])

    def table(self, value: ir.Value | None) -> Tabled | None:
        """The value as a function of the earliest tensor that it is known to be one of."""
        if not (held := self.held_codes(value)):
            return value and self.tabled.get(value)
        tensor, values = held.tensor, held.encoding.levels().astype(np.float64)
        while isinstance(op := self.ops[tensor], Lookup) and op.inputs[0] in self.ops:
            tensor, values = op.inputs[0], values[op.table]
        return Tabled(tensor, values)

    def prefer_channels_last(self, x: Codes) -> None:
        """Codes that come straight from floats can be stored in either order."""
        if isinstance(source := self.ops[x.tensor], Quantize):
            self.emit(replace(source, channels_last=True))

    def finish(self, op: Op, out: OutputRounding) -> None:
        """Emits an operator that also does the work of `out`'s clamps and Q."""
        self.absorbed.update(out.nodes)
        self.held[out.nodes[-1].outputs[0]] = Integers(self.emit(op), out.dtype)

    def lookup(self, node: ir.Node, tensor: str, table: np.ndarray) -> str:
        """table[tensor], at no cost if the table changes nothing."""
        if np.array_equal(table, all_codes(table.dtype)):
            return tensor
        return self.emit(Lookup(name_of(node), (tensor,), self.fresh(node.outputs[0]), table))

    def rescaled(self, node: ir.Node, x: Codes, encoding: Encoding) -> str:
        """The codes of `x` in another encoding."""
        if x.encoding == encoding:
            return x.tensor
        if x.encoding.dtype == encoding.dtype == UINT8:
            return self.lookup(node, x.tensor, encoding.quantize(x.encoding.levels()))
        ratio = finite_ratio(np.array([x.encoding.scale / encoding.scale]))
        rounding = Rounding(encoding.zero_point, *code_range(encoding.dtype), encoding.dtype)
        common = (name_of(node), (x.tensor,), self.fresh(node.outputs[0]))
        return self.emit(Mix(*common, Formula.AFFINE, (x.encoding.zero_point,), ratio, rounding))

    def export(self, value: ir.Value) -> Op:
        """The operator that gives a held value its own name and type back."""
        held, name = self.held[value], name_of(value)
        common = (name, (held.tensor,), name)
        if isinstance(held, Integers):
            return Lookup(*common, (all_codes(held.dtype) ^ sign_bit(held.dtype)).view(held.dtype))
        if isinstance(held, Codes):
            scale, zero_point = np.ravel(held.encoding.scale), np.ravel(held.encoding.zero_point)
            return Dequantize(*common, zero_point.item(0), scale, np.zeros_like(scale))
        return Dequantize(*common, 0, held.scale, held.addend, held.axis, held.low, held.high)

    def shape(self, value: ir.Value | None) -> Sequence[int | None] | None:
        """The sizes known before any input is seen, or None if even the rank is unknown."""
        if value is not None and value.shape is None:
            value = self._inferred.get(name_of(value))
        return value and shape_of(value)

    def dtype(self, value: ir.Value | None) -> ir.DataType | None:
        if value is not None and value.dtype is None:
            value = self._inferred.get(name_of(value))
        return value and value.dtype

    @functools.cached_property
    def attentions(self) -> dict[ir.Node, Attention]:
        """By their last nodes."""
        found = filter(None, map(attention_from, self.model.graph))
        return {attention.nodes[-1]: attention for attention in found}

    @functools.cached_property
    def _inferred(self) -> dict[str, ir.Value]:
        return ir.convenience.create_value_mapping(with_fresh_shapes(self.model).graph)
