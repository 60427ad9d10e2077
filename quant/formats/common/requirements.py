"""What ONNX's specification asks of an operator's operands, where its shape inference does not.

Each rule raises ValueError, and passes over whatever is known only at run time.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import attribute, constant_of, operand
from ....runtime.graph.operators import Trait, operators_with
from ....runtime.graph.shapes import rank_of, size_of
from .limits import MAX_OPERANDS, MAX_SIZE

_CHOICES = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    "coordinate_transformation_mode": (
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "output_half_pixel"),
        *("align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
    ),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
}
_MODES = {
    "DepthToSpace": ("DCR", "CRD"),
    "Pad": ("constant", "reflect", "edge", "wrap"),
    "Resize": ("nearest", "linear", "cubic"),
    "SpaceToDepth": ("DCR", "CRD"),
}
_POSITIVE = ("blocksize", "dilations", "group", "kernel_shape", "num_groups", "num_outputs")
_LEAST: dict[str, int] = dict.fromkeys((*_POSITIVE, "size", "strides"), 1)
_LEAST |= {"output_padding": 0, "output_shape": 0}
_VARIADIC = ("Concat", "Einsum", "Max", "Mean", "Min", "Sum")
_FLAGS = ("ceil_mode", "count_include_pad", "keepdims")


def check_operands(node: ir.Node) -> None:
    for name, found in node.attributes.items():
        choices = _MODES.get(node.op_type) if name == "mode" else _CHOICES.get(name)
        choices = (0, 1) if name in _FLAGS else choices
        _require(not choices or found.value in choices, f"its {name} is {found.value!r}")
        if name in _LEAST:
            _within(name, np.ravel(found.value), _LEAST[name], MAX_SIZE)
    if node.op_type in _VARIADIC:  # onnxruntime crashes on a gap among these
        _require(None not in node.inputs, "one of its inputs is left out")
    if rule := _RULES.get(node.op_type):
        rule(node)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _within(name: str, numbers: Sequence[int] | np.ndarray, least: int, most: int) -> None:
    for number in (np.min(numbers), np.max(numbers)) if np.size(numbers) else ():
        _require(least <= number <= most, f"{number} in its {name} is not from {least} to {most}")


def _sizes(value: ir.Value | None) -> list[int | None] | None:
    rank = rank_of(value)
    return None if rank is None else [size_of(value, axis) for axis in range(rank)]


def _agree(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(None in (m, n) or m == n for m, n in zip(a, b, strict=True))


def _spreads_over(value: ir.Value | None, shape: Sequence[int | None] | None) -> bool:
    sizes = _sizes(value)
    if sizes is None or shape is None:
        return True
    return _agree([None if n == 1 else n for n in sizes], shape[max(len(shape) - len(sizes), 0) :])


def _numbers(node: ir.Node, index: int, name: str) -> list[int] | None:
    """A list that is an attribute in old opsets and an input in new ones."""
    if name in node.attributes:
        return list(attribute(node, name))
    _require((rank_of(operand(node, index)) or 0) <= 1, f"its {name} must be a list")
    _require((size_of(operand(node, index), 0) or 0) <= MAX_OPERANDS, f"its {name} is too long")
    array = constant_of(operand(node, index))
    return None if array is None else array.ravel().tolist()


def _check_axes(axes: Sequence[int] | None, rank: int | None) -> None:
    if axes and rank is not None:
        _within("axes", axes, -rank, rank - 1)


def _scalars(node: ir.Node, *indices: int) -> None:
    for index in indices:
        sizes = _sizes(operand(node, index)) or ()
        _require(set(sizes) <= {1, None}, f"its input {index} must be one number")


def _window(node: ir.Node, kernel: Sequence[int | None]) -> None:
    x, count = _sizes(node.inputs[0]), len(kernel)
    _require(count and 0 not in kernel, "its kernel is empty")
    _require(x is None or len(x) == count + 2, f"its kernel has {count} axes")
    for name in "strides", "dilations", "output_padding", "pads":
        wanted = 2 * count if name == "pads" else count
        _require(len(attribute(node, name, [0] * wanted)) == wanted, f"it needs {wanted} {name}")
    pads = attribute(node, "pads", [0, 0] * count)
    _within("pads", pads, 0, MAX_SIZE)
    if node.op_type == "ConvTranspose" or attribute(node, "auto_pad", "").startswith("SAME"):
        return
    # onnxruntime runs a pool whose kernel overhangs by less than a stride.
    slack = attribute(node, "strides", [1] * count) if "Pool" in node.op_type else [1] * count
    counts_pads = attribute(node, "count_include_pad")
    for axis, dilation in enumerate(attribute(node, "dilations", [1] * count)):
        size, width = x and x[2 + axis], kernel[axis]
        if isinstance(size, int) and width:
            overhang = (width - 1) * dilation + 1 - size - pads[axis] - pads[count + axis]
            _require(overhang < slack[axis], "its kernel is larger than its padded input")
            _require(
                overhang <= 0 or not counts_pads or attribute(node, "ceil_mode"),
                "its kernel is larger than its padded input, and runtimes differ on whether "
                "count_include_pad counts the overhang, which belongs in its pads if so",
            )


def _convolution(node: ir.Node) -> None:
    weights, groups = _sizes(operand(node, 1)), attribute(node, "group", 1)
    if weights is None:
        return
    _window(node, weights[2:])
    _require(_agree(attribute(node, "kernel_shape"), weights[2:]), "its kernel_shape is another")
    _require(0 not in weights and not (weights[0] or 0) % groups, f"it has {groups} groups")
    spread = weights[1] and weights[1] * groups
    takes, gives = (spread, weights[0]) if node.op_type == "Conv" else (weights[0], spread)
    _require(_agree([size_of(node.inputs[0], 1)], [takes]), f"its weights take {takes} channels")
    _require(_agree(_sizes(operand(node, 2)), [gives]), f"its bias must have {gives} values")
    for axis, size in enumerate(attribute(node, "output_shape", ())[: len(weights) - 2], 2):
        _require(  # ONNX's inference would drop this axis and those after it
            size >= (size_of(node.inputs[0], axis) or 0),
            "its output_shape is smaller than its input, which is supported only through pads",
        )


def _gemm(node: ir.Node) -> None:
    a, b = (_sizes(value) or [None, None] for value in node.inputs[:2])
    if len(a) != 2 or len(b) != 2:  # which inference refuses in the opsets that forbid it
        return
    rows, inner = a[::-1] if attribute(node, "transA") else a
    depth, columns = b[::-1] if attribute(node, "transB") else b
    _require(_agree([inner], [depth]), "its factors do not fit each other")
    _require(_spreads_over(operand(node, 2), [rows, columns]), "its bias does not fit the product")


def _per_channel(node: ir.Node) -> None:
    _require(rank_of(node.inputs[0]) != 0, "its input has no axes")
    channels = 1 if rank_of(node.inputs[0]) == 1 else size_of(node.inputs[0], 1)
    fits = (_agree(_sizes(value), [channels]) for value in node.inputs[1:])
    _require(all(fits), "it needs one parameter of each kind for each channel")


def _layer_norm(node: ir.Node) -> None:
    _along_axis(-1)(node)
    fits = (_spreads_over(value, _sizes(node.inputs[0])) for value in node.inputs[1:])
    _require(all(fits), "its scale or bias does not fit its input")


def _group_norm(node: ir.Node) -> None:
    _at_least(2)(node)
    scale, bias = (_sizes(operand(node, index)) for index in (1, 2))
    _require(_agree(scale, bias), "its scale and bias differ in size")


def _quantizer(node: ir.Node) -> None:
    x, scale, zero = (_sizes(operand(node, index)) for index in range(3))
    if attribute(node, "block_size") or scale is None:
        return
    if scale in ([], [1]):
        return _scalars(node, 2)
    _require(_agree(scale, zero), "its scales and zero points differ in number")
    _check_axes([axis := attribute(node, "axis", 1)], None if x is None else len(x))
    _require(_agree(scale, [x[axis] if x else None]), f"its scales do not fit axis {axis}")


def _reshape(node: ir.Node) -> None:
    x, target = _sizes(node.inputs[0]), _numbers(node, 1, "shape")
    if target is None:
        return
    _within("shape", target, -1, MAX_SIZE)
    if x is not None and None not in x:
        count, copies = math.prod(filter(None, x)) * all(x), not attribute(node, "allowzero")
        sizes = [x[at] if copies and not n and at < len(x) else n for at, n in enumerate(target)]
        rest = math.prod(size or 0 for size in sizes if size != -1)
        fits = rest and not count % rest if -1 in sizes else rest == count
        _require(fits or not (count or rest), f"it cannot become {target}")


def _transpose(node: ir.Node) -> None:
    perm, rank = attribute(node, "perm"), rank_of(node.inputs[0])
    if perm is not None:
        whole = list(range(len(perm) if rank is None else rank))
        _require(sorted(perm) == whole, f"its perm {list(perm)} is not an order of the axes")


def _slice(node: ir.Node) -> None:
    names = ("starts", "ends", "axes", "steps")
    starts, _, axes, steps = parts = [_numbers(node, at, n) for at, n in enumerate(names, 1)]
    lengths = {len(part) for part in parts if part is not None}
    _require(len(lengths) <= 1 and 0 not in (steps or ()), "its bounds or steps are not valid")
    _check_axes(axes if operand(node, 3) else range(len(starts or ())), rank_of(node.inputs[0]))


def _pad(node: ir.Node) -> None:
    x, pads, axes = _sizes(node.inputs[0]), _numbers(node, 1, "pads"), _numbers(node, 3, "axes")
    _scalars(node, 2)
    _within("pads", pads or (), -MAX_SIZE, MAX_SIZE)
    _check_axes(axes, rank_of(node.inputs[0]))
    if x is not None and pads is not None and (axes is not None or not operand(node, 3)):
        count = len(x if axes is None else axes)
        _require(len(pads) == 2 * count, f"it needs {2 * count} pads")


def _resize(node: ir.Node) -> None:
    assert node.graph is not None
    rank, axes = rank_of(node.inputs[0]), attribute(node, "axes")
    _check_axes(axes, rank)
    first = 1 if node.graph.opset_imports[""] < 11 else 2
    for numbers in filter(None, (_numbers(node, first, "scales"), _numbers(node, 3, "sizes"))):
        _require(rank is None or len(numbers) == len(axes or range(rank)), "it needs one an axis")
        _require(all(0 < n <= MAX_SIZE for n in numbers), f"it resizes by or to {numbers}")


def _split(node: ir.Node) -> None:
    count = len(node.outputs)
    _along_axis(0)(node)
    _within("split", _numbers(node, 1, "split") or (), 0, MAX_SIZE)
    _require(attribute(node, "num_outputs", count) == count, f"it has {count} outputs")


def _gather(node: ir.Node) -> None:
    _along_axis(0)(node)
    size, indices = size_of(node.inputs[0], attribute(node, "axis", 0)), operand(node, 1)
    if size is not None and (array := constant_of(indices)) is not None:
        _within("indices", array, -size, size - 1)


def _along_axis(default: int) -> Callable[[ir.Node], None]:
    return lambda node: _check_axes([attribute(node, "axis", default)], rank_of(node.inputs[0]))


def _at_least(rank: int) -> Callable[[ir.Node], None]:
    return lambda node: _check_axes([rank - 1], rank_of(node.inputs[0]))


def _blocks(node: ir.Node) -> None:
    size, x = attribute(node, "blocksize", 1), _sizes(node.inputs[0]) or [None] * 4
    _require(len(x) == 4, "its input must have 4 axes")
    parts, divisor = (x[1:2], size**2) if node.op_type == "DepthToSpace" else (x[2:], size)
    _require(not any((part or 0) % divisor for part in parts), f"its blocksize is {size}")


_REDUCTIONS = [name for name in operators_with(Trait.REDUCING) if name.startswith("Reduce")]
_GROUPS: dict[tuple[str, ...], Callable[[ir.Node], None]] = {
    ("ArgMax", "ArgMin", "Concat", "GatherElements"): _along_axis(0),
    (*operators_with(Trait.POOLING),): lambda n: _window(n, attribute(n, "kernel_shape", ())),
    ("BatchNormalization", "InstanceNormalization"): _per_channel,
    ("Clip",): lambda node: _scalars(node, 1, 2),
    ("Conv", "ConvTranspose"): _convolution,
    ("DepthToSpace", "SpaceToDepth"): _blocks,
    ("DequantizeLinear", "QuantizeLinear"): _quantizer,
    ("Gather",): _gather,
    ("Gemm",): _gemm,
    ("GlobalAveragePool", "GlobalMaxPool", "LRN"): _at_least(2),
    ("GroupNormalization",): _group_norm,
    ("LayerNormalization", "RMSNormalization"): _layer_norm,
    ("LogSoftmax", "LpNormalization", "Softmax", "TopK"): _along_axis(-1),
    ("Pad",): _pad,
    ("PRelu",): lambda node: _require(
        _spreads_over(node.inputs[1], _sizes(node.inputs[0])), "its slopes do not fit its input"
    ),
    ("Reshape",): _reshape,
    ("Resize",): _resize,
    ("Slice",): _slice,
    ("Split",): _split,
    ("Squeeze", *_REDUCTIONS): lambda n: _check_axes(_numbers(n, 1, "axes"), rank_of(n.inputs[0])),
    ("Transpose",): _transpose,
}
_RULES = {op_type: rule for op_types, rule in _GROUPS.items() for op_type in op_types}
