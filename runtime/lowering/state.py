"""What the rules know about each value of the graph, and the operators emitted so far."""

import functools
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from ..arithmetic import Grid, Rounding
from ..nodes import attribute, name_of, operand
from ..ops.boundary import Dequantize
from ..ops.elementwise import Lookup
from ..ops.move import Constant
from ..program import Op
from .constants import constant, grid_of, is_standard, quantized_constant

IDENTITY = np.arange(256, dtype=np.uint8)
# Shape inference reads small constants, such as a Reshape's target, and never weights.
_LARGEST_SHAPE_CONSTANT = 64


@dataclass(frozen=True)
class Codes:
    """A float value that is held as a uint8 tensor."""

    tensor: str
    grid: Grid


@dataclass(frozen=True, eq=False)
class ChannelCodes:
    """As Codes, with a scale for each index along axis 1."""

    tensor: str
    scales: np.ndarray
    zero: int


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
class Stored:
    """A uint8 or int8 value, such as a QuantizeLinear's output."""

    tensor: str
    signed: bool


@dataclass(frozen=True, eq=False)
class Tabled:
    """A float value that is values[tensor], in float64. It is not held until it is rounded."""

    tensor: str
    values: np.ndarray


@dataclass(frozen=True)
class Target:
    """The QuantizeLinear that an operator rounds into, after any Relu and Clip."""

    grid: Grid
    rounding: Rounding
    signed: bool
    nodes: tuple[ir.Node, ...]


Held = Codes | ChannelCodes | Sums | Stored


def only_reader(value: ir.Value) -> ir.Node | None:
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    node = next(iter(uses)).node
    return node if is_standard(node) and node.graph is value.graph else None


def clip_bounds(node: ir.Node) -> tuple[float, float] | None:
    """The bounds of a Relu, or of a Clip if they are constant."""
    if node.op_type == "Relu":
        return 0.0, np.inf
    if node.op_type != "Clip":
        return None
    bounds = [attribute(node, "min", -np.inf), attribute(node, "max", np.inf)]
    for index in (0, 1):
        if (value := operand(node, index + 1)) is not None:
            if (array := constant(value)) is None:
                return None
            bounds[index] = array.item()
    return (bounds[0], bounds[1]) if bounds[0] <= bounds[1] else None


def clips_after(value: ir.Value) -> tuple[list[ir.Node], float, float]:
    """The run of Relu and Clip nodes that alone reads a value, and its combined bounds."""
    nodes, low, high = [], -np.inf, np.inf
    while (node := only_reader(value)) and (bounds := clip_bounds(node)):
        low, high = (min(max(bound, bounds[0]), bounds[1]) for bound in (low, high))
        nodes.append(node)
        value = node.outputs[0]
    return nodes, low, high


def target_after(value: ir.Value) -> Target | None:
    clips, low, high = clips_after(value)
    node = only_reader(clips[-1].outputs[0] if clips else value)
    if node is None or node.op_type != "QuantizeLinear" or not (found := grid_of(node)):
        return None
    grid, signed = found
    rounding = Rounding(grid.zero, int(grid.quantize(low)), int(grid.quantize(high)))
    return Target(grid, rounding, signed, (*clips, node))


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

    def codes(self, value: ir.Value | None) -> Codes | None:
        """The value as codes, if it is a quantized activation or a constant on one grid."""
        if value is None:
            return None
        if isinstance(held := self.held.get(value), Codes):
            return held
        node, stored = value.producer(), quantized_constant(value)
        if node is None or stored is None or not (found := grid_of(node)):
            return None
        codes = stored.codes.view(np.uint8) ^ np.uint8(128 * found[1])
        op = Constant(name_of(node), (), self.fresh(value), np.asarray(codes))
        return Codes(self.emit(op), found[0])

    def table(self, value: ir.Value | None) -> Tabled | None:
        """The value as a function of the earliest tensor that it is known to be one of."""
        if value is None or not isinstance(held := self.held.get(value), Codes):
            return value and self.tabled.get(value)
        tensor, values = held.tensor, held.grid.levels().astype(np.float64)
        while isinstance(op := self.ops[tensor], Lookup) and op.inputs[0] in self.ops:
            tensor, values = op.inputs[0], values[op.table]
        return Tabled(tensor, values)

    def finish(self, op: Op, target: Target) -> None:
        """Emits an operator whose output is the target's."""
        self.absorbed.update(target.nodes)
        self.held[target.nodes[-1].outputs[0]] = Stored(self.emit(op), target.signed)

    def lookup(self, node: ir.Node, tensor: str, table: np.ndarray) -> str:
        """table[tensor], at no cost if the table changes nothing."""
        if np.array_equal(table, IDENTITY):
            return tensor
        return self.emit(Lookup(name_of(node), (tensor,), self.fresh(node.outputs[0]), table))

    def export(self, value: ir.Value) -> Op:
        """The operator that gives a held value its own name and type back."""
        held, name = self.held[value], name_of(value)
        common = (name, (held.tensor,), name)
        if isinstance(held, Stored):
            return Lookup(*common, (IDENTITY ^ 128).view(np.int8) if held.signed else IDENTITY)
        if isinstance(held, Codes):
            scale = np.array([held.grid.scale])
            return Dequantize(*common, held.grid.zero, scale, np.zeros_like(scale))
        if isinstance(held, ChannelCodes):
            return Dequantize(*common, held.zero, held.scales, np.zeros_like(held.scales))
        return Dequantize(*common, 0, held.scale, held.addend, held.axis, held.low, held.high)

    def shape(self, value: ir.Value | None) -> list[int | None] | None:
        """The sizes known before any input is seen, or None if even the rank is unknown."""
        if value is not None and value.shape is not None:
            return [size if isinstance(size, int) else None for size in value.shape]
        found = self._inferred.get(name_of(value))
        if found is None or not found.HasField("shape"):
            return None
        return [size.dim_value or None for size in found.shape.dim]

    def dtype(self, value: ir.Value | None) -> ir.DataType | None:
        if value is not None and value.dtype is not None:
            return value.dtype
        found = self._inferred.get(name_of(value))
        return ir.DataType(found.elem_type) if found else None

    @functools.cached_property
    def _inferred(self) -> dict[str, onnx.TypeProto.Tensor]:
        graph = self.model.graph
        proto = onnx.ModelProto(ir_version=self.model.ir_version)
        for domain, version in graph.opset_imports.items():
            proto.opset_import.add(domain=domain, version=version)
        proto.graph.node.extend(ir.serde.serialize_node(node) for node in graph)
        proto.graph.input.extend(
            ir.serde.serialize_value(value) for value in graph.inputs if not value.is_initializer()
        )
        for name, value in graph.initializers.items():
            if (tensor := value.const_value) is None:
                continue
            if tensor.size <= _LARGEST_SHAPE_CONSTANT:
                proto.graph.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), name))
            else:
                info = onnx.helper.make_tensor_value_info(name, tensor.dtype, tensor.shape.numpy())
                proto.graph.input.append(info)
        try:
            inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise ValueError(f"the shapes around it cannot be inferred: {error}") from error
        return {info.name: info.type.tensor_type for info in inferred.value_info}
