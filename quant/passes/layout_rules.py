"""How each operator that is indifferent to the order of axes is rewritten for another order.

Throughout, a tensor x "in layout `perm`" is Transpose(x, perm).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder
from ...runtime.graph.layers import matmul_bias_add
from ...runtime.graph.nodes import (
    attribute,
    constant_of,
    is_op,
    made_by,
    name_of,
    operand,
    sole_consumer,
)
from ...runtime.graph.operators import Trait, has_trait
from ...runtime.graph.shapes import rank_of
from .permutations import Perm, dims_of, inverse, is_identity, is_weight, rearranged_weight

Operand = tuple[ir.Node, int]  # one input of one node

_DEFAULT_AXIS = {"Softmax": -1, "LogSoftmax": -1, "LpNormalization": -1, "Split": 0, "Gather": 0}
_PROHIBITIVE = 1 << 30


@dataclass(frozen=True)
class Movable:
    """An operator that can work in any layout, once `adapt` has rewritten its parameters."""

    inputs: Sequence[Operand]  # run-time tensors of the full rank, which arrive in the new layout
    outputs: Sequence[ir.Value]  # which leave in it
    adapt: Callable[[Builder, Perm], None] = lambda builder, perm: None
    penalty: Callable[[Perm], int] = lambda perm: 0  # further cost of a layout, in Transposes


def movable(node: ir.Node) -> Movable | None:
    by_trait = (rule for trait, rule in _RULES_BY_TRAIT.items() if has_trait(node, trait))
    rule = None if node.domain else _RULES.get(node.op_type) or next(by_trait, None)
    if rule is None or any(value.shape is None for value in node.outputs):
        return None
    if not has_trait(node, Trait.BROADCASTING):
        data = node.inputs[0]
        if data is None or not data.shape or (node.op_type != "Concat" and is_weight(data)):
            return None
    found = rule(node)
    return found if found and found.inputs else None


def is_product(node: ir.Node | None) -> bool:
    """A MatMul, or the Add of its bias. They run as one layer unless a Transpose parts them."""
    makers = node.predecessors() if node else ()
    return is_op(node, "MatMul") or any(matmul_bias_add(maker) is node for maker in makers)


def _moved(axes: Sequence[int], perm: Perm) -> list[int]:
    return [perm.index(int(axis) % len(perm)) for axis in np.ravel(axes)]


def _set_input(
    builder: Builder, node: ir.Node, index: int, values: Sequence[int] | np.ndarray
) -> None:
    node.resize_inputs(max(len(node.inputs), index + 1))
    dtype = values.dtype if isinstance(values, np.ndarray) else np.int64
    node.replace_input_with(index, builder.constant(values, f"{name_of(node)}_{index}", dtype))


def _follow_with(
    builder: Builder, value: ir.Value, op_type: str, *inputs: ir.Value, **attributes: object
) -> None:
    """Puts a new node between `value` and its readers, and leaves `value`'s shape to the caller."""
    readers = list(value.uses())
    result = builder.node(op_type, [value, *inputs], "", 1, "", **attributes).outputs[0]
    result.shape, result.type = value.shape, value.type
    for reader, index in readers:
        reader.replace_input_with(index, result)


def _unary(node: ir.Node) -> Movable:
    return Movable([(node, 0)], node.outputs)


def _broadcasting(node: ir.Node) -> Movable | None:
    rank = len(dims_of(node.outputs[0]))
    full: list[Operand] = []
    weights: list[int] = []
    short: list[int] = []
    for index, value in enumerate(node.inputs):
        if value is None or value.shape is None or len(value.shape) > rank:
            return None
        single = node.op_type != "Concat" and all(dim == 1 for dim in value.shape)
        if is_weight(value):
            weights += [] if single else [index]
        elif len(value.shape) == rank:
            full.append((node, index))
        elif not single:
            short.append(index)

    def adapt(builder: Builder, perm: Perm) -> None:
        for index in weights + short:
            value = node.inputs[index]
            assert value is not None
            node.replace_input_with(index, _widened(builder, value, perm))

    return Movable(full, node.outputs, adapt, lambda perm: 0 if is_identity(perm) else len(short))


def _widened(builder: Builder, value: ir.Value, perm: Perm) -> ir.Value:
    """`value` with leading axes of size 1 up to the full rank, in layout `perm`."""
    missing = len(perm) - len(dims_of(value))
    if is_weight(value):
        return rearranged_weight(
            builder,
            value,
            lambda array: array.reshape((1,) * missing + array.shape).transpose(perm),
            lambda axis: _moved([axis + missing if axis >= 0 else axis], perm)[0],
        )
    wide = builder.op("Unsqueeze", value, builder.constant(range(missing), "axes", np.int64))
    wide.shape, wide.type = ir.Shape([1] * missing + dims_of(value)), value.type
    result = builder.op("Transpose", wide, perm=list(perm))
    result.shape, result.type = ir.Shape([dims_of(wide)[axis] for axis in perm]), value.type
    return result


def _along_axis(node: ir.Node) -> Movable | None:
    if node.op_type == "Gather" and rank_of(node.inputs[1]) != 1:
        return None

    def adapt(builder: Builder, perm: Perm) -> None:
        axis = attribute(node, "axis", _DEFAULT_AXIS.get(node.op_type, 1))
        node.attributes["axis"] = ir.AttrInt64("axis", _moved([axis], perm)[0])

    return Movable([(node, 0)], node.outputs, adapt)


def _concat(node: ir.Node) -> Movable | None:
    operands, axis = _broadcasting(node), _along_axis(node)
    if operands is None or axis is None:
        return None

    def adapt(builder: Builder, perm: Perm) -> None:
        operands.adapt(builder, perm)
        axis.adapt(builder, perm)

    return Movable(operands.inputs, node.outputs, adapt)


def _quantizer(node: ir.Node) -> Movable | None:
    scale = constant_of(node.inputs[1])
    if scale is None or scale.ndim > 1 or _rounds_a_norm(node):
        return None
    return _unary(node) if scale.size == 1 else _along_axis(node)


def _rounds_a_norm(node: ir.Node) -> bool:
    """A Transpose between a norm and its Q and DQ would leave the norm in float."""
    quantize = made_by(node.inputs[0], "QuantizeLinear") or node
    source = quantize.inputs[0]
    return source is not None and has_trait(source.producer(), Trait.NORMALISING)


def _slice(node: ir.Node) -> Movable | None:
    starts, axes = constant_of(operand(node, 1)), constant_of(operand(node, 3))
    if starts is not None and operand(node, 3) is None:
        axes = np.arange(starts.size, dtype=starts.dtype)
    if axes is None:
        return None

    def adapt(builder: Builder, perm: Perm) -> None:
        _set_input(builder, node, 3, np.array(_moved(axes.tolist(), perm), axes.dtype))

    return Movable([(node, 0)], node.outputs, adapt)


def _per_axis_list(node: ir.Node, indices: Sequence[int]) -> Movable | None:
    """An operator whose inputs at `indices` are constants with one or two numbers per axis."""
    lists = {i: constant_of(node.inputs[i]) for i in indices if operand(node, i) is not None}
    rank = len(dims_of(node.inputs[0]))
    if any(array is None or array.size % rank for array in lists.values()):
        return None

    def adapt(builder: Builder, perm: Perm) -> None:
        for index, array in lists.items():
            assert array is not None
            _set_input(builder, node, index, array.reshape(-1, rank)[:, perm].ravel())

    return Movable([(node, 0)], node.outputs, adapt)


def _pad(node: ir.Node) -> Movable | None:
    if operand(node, 3) is None:
        return _per_axis_list(node, [1])
    pads, axes = constant_of(node.inputs[1]), constant_of(node.inputs[3])
    if pads is None or axes is None or pads.size != 2 * axes.size:
        return None

    def adapt(builder: Builder, perm: Perm) -> None:
        # Without `axes`, which onnxruntime's optimiser misreads after a Transpose.
        full = np.zeros((2, len(perm)), np.int64)
        full[:, _moved(axes.tolist(), perm)] = pads.reshape(2, -1)
        node.resize_inputs(3)
        _set_input(builder, node, 1, full.ravel())

    return Movable([(node, 0)], node.outputs, adapt)


def _resize(node: ir.Node) -> Movable | None:
    axes = attribute(node, "axes")

    def move_axes(builder: Builder, perm: Perm) -> None:
        node.attributes["axes"] = ir.AttrInt64s("axes", _moved(axes, perm))

    by_attribute = Movable([(node, 0)], node.outputs, move_axes)
    lists = by_attribute if axes else _per_axis_list(node, [1, 2, 3])
    if lists is None:
        return None
    scales = constant_of(operand(node, 2))
    before, after = dims_of(node.inputs[0]), dims_of(node.outputs[0])
    if scales is not None and scales.size:
        scaled = zip(axes or range(len(before)), scales, strict=False)
        resized = [axis for axis, scale in scaled if scale != 1]
    else:
        resized = [axis for axis, dim in enumerate(before) if axis and dim != after[axis]]

    def penalty(perm: Perm) -> int:
        """Runtimes resize the axes after the channels, and may refuse any others."""
        if min(_moved(resized, perm), default=2) >= 2:
            return 0
        return 1 if is_identity(perm) else _PROHIBITIVE

    return Movable(lists.inputs, lists.outputs, lists.adapt, penalty)


def _reduction(node: ir.Node) -> Movable | None:
    rank, single = len(dims_of(node.inputs[0])), node.op_type.startswith("Arg")
    given = constant_of(operand(node, 1))
    axes = [attribute(node, "axis", 0)] if single else attribute(node, "axes", given)
    axes = [] if axes is None else np.ravel(axes).tolist()
    if not axes:
        return None
    kept = sorted(set(range(rank)) - {axis % rank for axis in axes})
    keeps_rank = attribute(node, "keepdims", 1)

    def layout_of_result(perm: Perm) -> Perm:
        return () if keeps_rank else tuple(kept.index(axis) for axis in perm if axis in kept)

    def adapt(builder: Builder, perm: Perm) -> None:
        moved = sorted(_moved(axes, perm))
        if single:
            node.attributes["axis"] = ir.AttrInt64("axis", moved[0])
        elif given is None:
            node.attributes["axes"] = ir.AttrInt64s("axes", moved)
        else:
            _set_input(builder, node, 1, moved)
        if not is_identity(layout := layout_of_result(perm)):
            result = node.outputs[0]
            _follow_with(builder, result, "Transpose", perm=list(inverse(layout)))
            result.shape = ir.Shape([dims_of(result)[axis] for axis in layout])

    outputs = node.outputs if keeps_rank else []
    return Movable([(node, 0)], outputs, adapt, lambda p: not is_identity(layout_of_result(p)))


def _shape(node: ir.Node) -> Movable:
    def adapt(builder: Builder, perm: Perm) -> None:
        wanted = inverse(perm)[attribute(node, "start") : attribute(node, "end")]
        node.attributes.clear()
        _follow_with(builder, node.outputs[0], "Gather", builder.constant(wanted, "axes", np.int64))
        node.outputs[0].shape = ir.Shape([len(perm)])

    return Movable([(node, 0)], [], adapt)


def _shuffle(split: ir.Node) -> Movable | None:
    """ShuffleNet's Reshape, Transpose, Reshape: it reorders the elements along one axis."""
    swap = sole_consumer(split.outputs[0])
    join = sole_consumer(swap.outputs[0]) if swap and is_op(swap, "Transpose") else None
    if swap is None or join is None or not is_op(join, "Reshape") or not join.outputs[0].shape:
        return None
    whole, parts = _reshape_target(split.inputs[0]), _reshape_target(split.outputs[0])
    order = list(attribute(swap, "perm", ()))
    axis = next((place for place, source in enumerate(order) if place != source), 0)
    if whole.count(-1) > 1 or len(order) != len(whole) + 1 or len(parts) != len(order):
        return None
    factors = parts[axis : axis + 2]
    if (
        order != _swapping(axis, len(order))
        or -1 in factors
        or parts != [*whole[:axis], *factors, *whole[axis + 1 :]]
        or _reshape_target(join.outputs[0]) != whole
    ):
        return None

    def adapt(builder: Builder, perm: Perm) -> None:
        target, place = [whole[source] for source in perm], perm.index(axis)
        for node, middle in ((split, factors), (swap, factors[::-1])):
            dims = [*target[:place], *middle, *target[place + 1 :]]
            node.outputs[0].shape = ir.Shape([None if dim == -1 else dim for dim in dims])
        _set_input(builder, split, 1, [*target[:place], *factors, *target[place + 1 :]])
        swap.attributes["perm"] = ir.AttrInt64s("perm", _swapping(place, len(order)))
        _set_input(builder, join, 1, target)

    return Movable([(split, 0)], join.outputs, adapt)


def _reshape_target(value: ir.Value | None) -> list[int]:
    return [dim if isinstance(dim, int) else -1 for dim in dims_of(value)]


def _swapping(axis: int, rank: int) -> list[int]:
    return [*range(axis), axis + 1, axis, *range(axis + 2, rank)]


_RULES_BY_TRAIT = {
    Trait.UNARY: _unary,
    Trait.BROADCASTING: _broadcasting,
    Trait.REDUCING: _reduction,
}
_RULES: dict[str, Callable[[ir.Node], Movable | None]] = {
    **dict.fromkeys(_DEFAULT_AXIS, _along_axis),
    "Add": lambda node: None if is_product(node) else _broadcasting(node),
    "Concat": _concat,
    "DequantizeLinear": _quantizer,
    "Pad": _pad,
    "QuantizeLinear": _quantizer,
    "Reshape": _shuffle,
    "Resize": _resize,
    "Shape": _shape,
    "Slice": _slice,
    "Tile": lambda node: _per_axis_list(node, [1]),
}
