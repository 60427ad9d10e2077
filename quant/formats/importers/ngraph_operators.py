"""The table of nGraph operators that we read. Every shape in that format is fixed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ....runtime import ModelError
from ....runtime.graph.nodes import constant_of
from ....runtime.graph.windows import Window
from ..common.limits import MAX_RANK, check_count, check_size
from ..common.shaped_builder import ShapedBuilder, sizes

_TYPES = {"float": "float32", "double": "float64", "float16": "float16", "char": "bool"}
_TYPES |= {f"{u}int{bits}_t": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
_PAD_TYPES = {0: "explicit", 1: "same_lower", 2: "same_upper", 3: "valid"}
_PAD_MODES = {0: "constant", 1: "edge", 2: "reflect", 3: "symmetric"}
_FROM_AN_AXIS = 2  # a type of auto_broadcast


@dataclass(frozen=True)
class NgraphNode:
    """One operator being translated."""

    builder: ShapedBuilder
    fields: Mapping[str, Any]
    inputs: Sequence[ir.Value]
    unexpanded: dict[ir.Value, ir.Value]  # each Broadcast's result, before it is spread out

    def emit(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self.builder.op(op_type, *inputs, name=self.fields["name"], **attributes)

    def ints(self, key: str, default: Sequence[int] | None = None, least: int = 0) -> list[int]:
        numbers = self.fields[key] if default is None else self.fields.get(key, default)
        check_count(len(numbers), f"numbers in {key}", MAX_RANK)
        if not all(isinstance(number, int) and least <= number < 2**31 for number in numbers):
            raise ValueError(f"its {key} is {numbers}")
        return list(numbers)

    def declared(self) -> tuple[np.dtype, list[int]]:
        typed = NgraphNode(self.builder, self.fields.get("value_type", self.fields), (), {})
        dtype, shape = _dtype(typed.fields["element_type"]), typed.ints("shape")
        check_size(math.prod(shape) * dtype.itemsize, "it")
        return dtype, shape

    def reshaped(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        if math.prod(shape) != math.prod(sizes(value)):
            raise ValueError(f"the shape {value.shape} cannot become {list(shape)}")
        same = sizes(value) == list(shape)
        return value if same else self.builder.reshape(value, shape, self.fields["name"])

    def expanded(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        result = self.emit("Expand", value, self.builder.ints(shape, "shape"))
        self.unexpanded[result] = value
        return result


def _dtype(element_type: str | Mapping[str, Any]) -> np.dtype:
    name = element_type if isinstance(element_type, str) else element_type["c_type_string"]
    if name not in _TYPES:
        raise ModelError(f"its type {name} is not supported. Export the model in float.")
    return np.dtype(_TYPES[name])


def _parameter(op: NgraphNode) -> ir.Value:
    dtype, shape = op.declared()
    return ir.val(op.fields["name"], ir.DataType.from_numpy(dtype), ir.Shape(shape))


def _constant(op: NgraphNode) -> ir.Value:
    dtype, shape = op.declared()
    parse = float if dtype.kind == "f" else int
    array = np.array([parse(word) for word in op.fields["value"]], dtype)
    if array.size == 1 and math.prod(shape) != 1:
        return op.expanded(op.builder.constant(array.reshape(()), op.fields["name"]), shape)
    return op.builder.constant(array.reshape(shape), op.fields["name"])


def _broadcast(op: NgraphNode) -> ir.Value:
    (x,), shape, axes = op.inputs, op.ints("shape"), op.ints("axes")
    if [size for axis, size in enumerate(shape) if axis not in axes] != sizes(x):
        raise ValueError(f"new axes {axes} cannot take {x.shape} to {shape}")
    if axes and sizes(x):
        x = op.builder.op("Unsqueeze", x, op.builder.ints(sorted(axes), "axes"))
    return op.expanded(x, shape)


def _operands(op: NgraphNode) -> list[ir.Value]:
    """ONNX broadcasts by itself, so a bias can stay a vector that passes can fold."""
    rule = op.fields.get("auto_broadcast", {})
    if rule.get("type") == _FROM_AN_AXIS and rule["axis"] != -1:
        raise ModelError(
            f"broadcasting from axis {rule['axis']} is not supported. Export it with a Broadcast."
        )
    operands = list(op.inputs)
    full = np.broadcast_shapes(*map(sizes, operands))
    for index in reversed(range(len(operands))):
        trial = list(operands)
        trial[index] = op.unexpanded.get(operands[index], operands[index])
        if np.broadcast_shapes(*map(sizes, trial)) == full:
            operands = trial
    return operands


def _elementwise(op_type: str, op: NgraphNode) -> ir.Value:
    return op.emit(op_type, *_operands(op))


def _divide(op: NgraphNode) -> ir.Value:
    a, b = _operands(op)
    if a.dtype is not None and a.dtype.is_integer() and op.fields.get("pythondiv", True):
        a = op.builder.op("Sub", a, op.builder.op("Mod", a, b))  # Div rounds towards zero
    return op.emit("Div", a, b)


def _maximum(op: NgraphNode) -> ir.Value:
    a, b = _operands(op)
    for x, floor in ((a, constant_of(b)), (b, constant_of(a))):
        if floor is not None and floor.ndim == 0 and floor == 0 and floor.dtype.kind == "f":
            return op.emit("Relu", x)
    return op.emit("Max", a, b)


def _reshape(op: NgraphNode) -> ir.Value:
    (x,) = op.inputs
    return op.reshaped(op.builder.transpose(x, op.ints("input_order")), op.ints("output_shape"))


def _dot(op: NgraphNode) -> ir.Value:
    a, b = op.inputs
    count = op.fields.get("reduction_axes_count", int(bool(sizes(a) and sizes(b))))
    split = len(sizes(a)) - count
    rows, inner, columns = sizes(a)[:split], sizes(a)[split:], sizes(b)[count:]
    if inner != sizes(b)[:count] or len(inner) != count:
        raise ValueError(f"{a.shape} and {b.shape} do not share {count} axes")
    a = op.reshaped(a, [math.prod(rows), math.prod(inner)])
    b = op.reshaped(b, [math.prod(inner), math.prod(columns)])
    return op.reshaped(op.emit("MatMul", a, b), rows + columns)


def _window(
    op: NgraphNode, x: ir.Value, kernel: list[int], dilations: list[int]
) -> tuple[ir.Value, dict[str, Any]]:
    """The strides and pads of a convolution or pool. Negative pads crop `x` first."""
    zeros, strides = [0] * len(kernel), op.ints("window_movement_strides", least=1)
    pad_type = _PAD_TYPES[op.fields.get("pad_type", 0)]
    below, above = (op.ints(f"padding_{end}", zeros, -(2**31)) for end in ("below", "above"))
    if pad_type != "explicit":  # worked out here: onnxruntime cannot, if there is a dilation
        window = Window(tuple(kernel), tuple(strides), tuple(dilations), tuple(zeros), tuple(zeros))
        if pad_type != "valid":
            window = window.padded_to_same(sizes(x)[2:], odd_at_end=pad_type == "same_upper")
        below, above = list(window.before), list(window.after)
    if min(below + above) < 0:
        crops = [min(0, pad) for pad in (0, 0, *below, 0, 0, *above)]
        x = op.builder.op("Pad", x, op.builder.ints(crops, "pads"))
    return x, {"strides": strides, "pads": [max(0, pad) for pad in below + above]}


def _refuse_data_dilation(op: NgraphNode) -> None:
    for key in ("data_dilation_strides", "image_dilation_strides", "data_dilation_strides_forward"):
        if set(op.fields.get(key) or ()) - {1}:
            raise ModelError(f"{key} other than 1 is not supported. Export it without them.")


def _convolution(op: NgraphNode) -> ir.Value:
    _refuse_data_dilation(op)
    (x, filters), groups = op.inputs[:2], op.fields.get("groups", 1)
    if sizes(x)[1] != sizes(filters)[1] * groups:
        raise ValueError(f"the filters {filters.shape} do not fit the input {x.shape}")
    dilations = op.ints("window_dilation_strides", least=1)
    x, window = _window(op, x, sizes(filters)[2:], dilations)
    return op.emit("Conv", x, *op.inputs[1:], group=groups, dilations=dilations, **window)


def _convolution_backprop_data(op: NgraphNode) -> ir.Value:
    _refuse_data_dilation(op)
    filters, x = op.inputs
    strides = op.ints("window_movement_strides_forward", least=1)
    dilations = op.ints("window_dilation_strides_forward", least=1)
    below = op.ints("padding_below_forward")
    reaches = (np.array(sizes(filters)[2:]) - 1) * dilations + 1
    full = (np.array(sizes(x)[2:]) - 1) * strides + reaches
    above = full - below - op.ints("data_batch_shape")[2:]
    pads = {"pads": below + above.clip(0).tolist(), "output_padding": (-above).clip(0).tolist()}
    return op.emit("ConvTranspose", x, filters, strides=strides, dilations=dilations, **pads)


def _pool(op_type: str, op: NgraphNode) -> ir.Value:
    kernel, ceil = op.ints("window_shape", least=1), int(op.fields.get("ceil_mode", 0))
    x, window = _window(op, op.inputs[0], kernel, [1] * len(kernel))
    if op_type == "AveragePool":
        window["count_include_pad"] = int(op.fields.get("include_padding_in_avg_computation", 0))
    return op.emit(op_type, x, kernel_shape=kernel, ceil_mode=ceil, **window)


def _batch_norm(op: NgraphNode) -> ir.Value:
    if op.fields["op"] == "BatchNorm" and op.fields.get("training", True):
        raise ModelError("it is in training mode. Export the model for inference.")
    gamma, beta, x, mean, variance = op.inputs
    epsilon = float(op.fields["eps"])
    return op.emit("BatchNormalization", x, gamma, beta, mean, variance, epsilon=epsilon)


def _pad(op: NgraphNode) -> ir.Value:
    if any(op.ints("padding_interior", ())):
        raise ModelError("interior padding is not supported. Export the model without it.")
    below, above = (op.ints(f"padding_{end}", least=-(2**31)) for end in ("below", "above"))
    mode = _PAD_MODES[op.fields.get("pad_mode", 0)]
    if mode == "symmetric":
        raise ModelError("symmetric padding is not supported. Export the model without it.")
    return op.emit("Pad", op.inputs[0], op.builder.ints(below + above), op.inputs[1], mode=mode)


def _slice(op: NgraphNode) -> ir.Value:
    lower, upper = op.ints("lower_bounds"), op.ints("upper_bounds")
    bounds = (lower, upper, range(len(lower)), op.ints("strides", least=1))
    return op.emit("Slice", op.inputs[0], *map(op.builder.ints, bounds))


def _reduce(op_type: str, op: NgraphNode) -> ir.Value:
    x, axes = op.inputs[0], op.ints("reduction_axes")
    return op.emit(op_type, x, op.builder.ints(axes, "axes"), keepdims=0) if axes else x


def _softmax(op: NgraphNode) -> ir.Value:
    x, axes = op.inputs[0], op.ints("softmax_axes")
    if len(axes) == 1:
        return op.emit("Softmax", x, axis=axes[0])
    over = op.builder.ints(axes, "axes")
    powers = op.builder.op("Exp", op.builder.op("Sub", x, op.builder.op("ReduceMax", x, over)))
    return op.emit("Div", powers, op.builder.op("ReduceSum", powers, over))


def _clamp(op: NgraphNode) -> ir.Value:
    (x,) = op.inputs
    bounds = (op.builder.like(x, float(op.fields[key])) for key in ("min", "max"))
    return op.emit("Clip", x, *bounds)


def _convert(op: NgraphNode) -> ir.Value:
    return op.builder.cast(op.inputs[0], ir.DataType.from_numpy(_dtype(op.fields["target_type"])))


def _unchanged(op: NgraphNode) -> ir.Value:
    if op.fields.get("n"):
        raise ValueError(f"its input has no output {op.fields['n']}")
    return op.inputs[0]


_RENAMED = {
    **{name: name for name in ("Abs", "Add", "Equal", "Erf", "Exp", "Floor", "Greater", "Less")},
    **{name: name for name in ("Log", "Relu", "Sigmoid", "Sign", "Sqrt", "Tanh")},
    "Ceiling": "Ceil",
    "GreaterEq": "GreaterOrEqual",
    "LessEq": "LessOrEqual",
    "Minimum": "Min",
    "Multiply": "Mul",
    "Negative": "Neg",
    "Power": "Pow",
    "Select": "Where",
    "Subtract": "Sub",
}

OPERATORS: dict[str, Callable[[NgraphNode], ir.Value]] = {
    **{name: partial(_elementwise, op_type) for name, op_type in _RENAMED.items()},
    **dict.fromkeys(("BatchNorm", "BatchNormInference"), _batch_norm),
    **dict.fromkeys(("Convolution", "ConvolutionBias", "GroupConvolution"), _convolution),
    **dict.fromkeys(("GetOutputElement", "Result", "StopGradient"), _unchanged),
    "AvgPool": partial(_pool, "AveragePool"),
    "Broadcast": _broadcast,
    "Clamp": _clamp,
    "Concat": lambda op: op.emit("Concat", *op.inputs, axis=int(op.fields["axis"])),
    "Constant": _constant,
    "Convert": _convert,
    "ConvolutionBackpropData": _convolution_backprop_data,
    "Divide": _divide,
    "Dot": _dot,
    "Max": partial(_reduce, "ReduceMax"),
    "MaxPool": partial(_pool, "MaxPool"),
    "Maximum": _maximum,
    "Min": partial(_reduce, "ReduceMin"),
    "Pad": _pad,
    "Parameter": _parameter,
    "Product": partial(_reduce, "ReduceProd"),
    "Reshape": _reshape,
    "Slice": _slice,
    "Softmax": _softmax,
    "Sum": partial(_reduce, "ReduceSum"),
}
