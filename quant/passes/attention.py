"""Gives attention one spelling: Softmax(Add(Mul(MatMul(q, k), scale), mask)) @ v."""

import numpy as np
import onnx_ir as ir

from ...runtime.graph.attention import MASKING, is_product
from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.nodes import (
    attribute,
    constant_of,
    has_further_outputs,
    is_op,
    made_by,
    name_of,
    operand,
    other_operand,
    sole_consumer,
)
from ...runtime.graph.operators import Trait, has_trait
from ...runtime.graph.shapes import rank_of, size_of
from .rules import for_each_node, respell

_LOWEST = np.finfo(np.float32).min


@for_each_node
def spell_attention_operator(node: ir.Node, builder: Builder) -> bool:
    """ONNX's Attention, unless it has a cache, a cap on its scores or fewer keys' heads."""
    if not is_op(node, "Attention") or has_further_outputs(node) or any(node.inputs[4:]):
        return False
    (q, k, v), mask, name = node.inputs[:3], operand(node, 3), name_of(node)
    is_flat = rank_of(q) == 3
    heads = [attribute(node, "q_num_heads"), attribute(node, "kv_num_heads")]
    heads = heads if is_flat else [size_of(q, 1), size_of(k, 1)]
    depth, lengths = size_of(q, -1), (size_of(q, -2), size_of(k, -2))
    is_causal = attribute(node, "is_causal")
    if not (depth and heads[0]) or heads[0] != heads[1] or attribute(node, "softcap"):
        return False
    if (is_causal and None in lengths) or q is None or q.dtype != ir.DataType.FLOAT:
        return False

    def op(op_type: str, *inputs: ir.Value | np.ndarray | None, **attributes: object) -> ir.Value:
        values = (builder.constant(x) if isinstance(x, np.ndarray) else x for x in inputs)
        return builder.op(op_type, *values, name=f"{name}.{op_type}", **attributes)

    if is_flat:
        sizes, depth = np.array([0, 0, heads[0], -1], np.int64), depth // heads[0]
        q, k, v = (op("Transpose", op("Reshape", x, sizes), perm=[0, 2, 1, 3]) for x in (q, k, v))
    scale, zero, lowest = map(_number, (attribute(node, "scale", depth**-0.5), 0, _LOWEST))
    scores = op("Mul", op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2])), scale)
    if is_causal:
        scores = op("Add", scores, np.triu(np.full(np.array(lengths), lowest), 1))
    if mask is not None:
        is_boolean = mask.dtype == ir.DataType.BOOL
        scores = op("Add", scores, op("Where", mask, zero, lowest) if is_boolean else mask)
    y = op("MatMul", op("Softmax", scores, axis=-1), v)
    if is_flat:
        y = op("Reshape", op("Transpose", y, perm=[0, 2, 1, 3]), np.array([0, 0, -1], np.int64))
    replace_node(node, y)
    return True


def _number(value: float | np.floating) -> np.ndarray:
    return np.array(value, np.float32)


@for_each_node
def make_einsums_matmuls(node: ir.Node, builder: Builder) -> bool:
    """An Einsum that multiplies two batches of matrices, as in bhid,bhjd->bhij."""
    equation = attribute(node, "equation", "").replace(" ", "") if is_op(node, "Einsum") else ""
    terms = equation.replace("->", ",").split(",")
    if len(terms) != 3 or "->" not in equation or any(len({*t} - {"."}) < len(t) for t in terms):
        return False
    left, right, result = terms
    batch = [c for c in result if c in left and c in right]
    rows, columns = ([c for c in result if c not in other] for other in (right, left))
    inner = [c for c in left if c not in result]
    if [len(rows), len(columns), len(inner)] != [1] * 3 or {*right} != {*batch, *inner, *columns}:
        return False

    def arranged(x: ir.Value | None, given: list[str], wanted: list[str]) -> ir.Value:
        return builder.op("Transpose", x, perm=list(map(given.index, wanted)))

    a = arranged(node.inputs[0], [*left], batch + rows + inner)
    b = arranged(node.inputs[1], [*right], batch + inner + columns)
    product = builder.op("MatMul", a, b, name=f"{name_of(node)}.product")
    replace_node(node, arranged(product, batch + rows + columns, [*result]))
    return True


@for_each_node
def tidy_attention(node: ir.Node, builder: Builder) -> bool:
    """Makes one change at most, between a product and the product after its Softmax."""
    steps, value = [], node.outputs[0]
    if not is_product(node) or value.dtype != ir.DataType.FLOAT:
        return False
    while (step := sole_consumer(value)) and is_op(step, "Add", "Div", "Mul", "Reshape", "Where"):
        steps.append((step, value))
        value = step.outputs[0]
    if step is None or not is_op(step, "Softmax"):
        return False
    if any(_respell_step(step, scores, builder) for step, scores in steps):
        return True
    return (
        _drop_nan_guard(step, steps, builder)
        or _put_weights_first(step, builder)
        or any(_take_scale(node, position, builder) for position in (0, 1))
    )


def _put_weights_first(softmax: ir.Node, builder: Builder) -> bool:
    """v @ p' == (p @ v')'. Attention on channels-first maps, as in YOLO, takes the first form."""
    p, rank = softmax.outputs[0], rank_of(softmax.outputs[0]) or 0
    turn, swap = sole_consumer(p), [*range(rank - 2), rank - 1, rank - 2]
    if turn is None or not is_op(turn, "Transpose") or list(attribute(turn, "perm", ())) != swap:
        return False
    product = sole_consumer(turn.outputs[0])
    if product is None or not is_product(product):
        return False
    values, name = product.inputs[0], name_of(product)
    if values is turn.outputs[0] or rank_of(values) != rank:
        return False
    builder.before = product
    rows = builder.op("Transpose", values, perm=swap, name=f"{name}.values")
    mixing = builder.node("MatMul", [p, rows], f"{name}.mixed")
    columns = builder.op("Transpose", mixing.outputs[0], perm=swap, name=f"{name}.columns")
    replace_node(product, columns)
    mixing.name = name  # so that --keep-float matches
    return True


def _scale_in(node: ir.Node | None) -> tuple[ir.Value, float] | None:
    """What a node multiplies by a number, and the number."""
    if node is None or not is_op(node, "Mul", "Div"):
        return None
    for x, other in (node.inputs, node.inputs[::-1])[: 1 + (node.op_type == "Mul")]:
        number = constant_of(other)
        if x and number is not None and number.size == 1 and number.ndim <= 2 and number.all():
            return x, number.item() ** (1 if node.op_type == "Mul" else -1)
    return None


def _respell_step(step: ir.Node, scores: ir.Value, builder: Builder) -> bool:
    builder.before, name = step, name_of(step)
    if step.op_type == "Div" and (found := _scale_in(step)):
        respell(
            step, builder, "Mul", [scores, builder.constant(_number(found[1]), f"{name}.scale")]
        )
        return True
    if step.op_type == "Mul" and (found := _scale_in(step)):
        if inner := _scale_in(scores.producer()):
            scale = builder.constant(_number(found[1] * inner[1]), f"{name}.scale")
            respell(step, builder, "Mul", [inner[0], scale])
        return bool(inner)
    if step.op_type == "Where":
        fill = constant_of(step.inputs[1 + (step.inputs[1] is scores)])
        if fill is None or fill.max() > MASKING:
            return False
        zero = builder.constant(_number(0), f"{name}.zero")
        choices = [zero if value is scores else value for value in step.inputs]
        mask = builder.op("Where", *choices, name=f"{name}.mask")
        respell(step, builder, "Add", [scores, mask])
        return True
    if step.op_type != "Add":
        return False
    own, earlier = other_operand(step, scores), made_by(scores, "Add")
    bias = constant_of(own)
    if bias is not None and not bias.any() and scores.shape == step.outputs[0].shape:
        replace_node(step, scores)
        return True
    if earlier is None:
        return False
    # Constants stay apart, since their sum can be far larger than they are.
    source = next(v for v in earlier.inputs if v and _leads_from_a_product(v))
    if bias is not None and constant_of(other_operand(earlier, source)) is not None:
        return False
    joined = builder.op("Add", other_operand(earlier, source), own, name=f"{name}.masks")
    respell(step, builder, "Add", [source, joined])
    return True


def _leads_from_a_product(value: ir.Value | None) -> bool:
    maker = made_by(value, "Add", "Div", "Mul", "Reshape", "Where")
    if maker is None:
        return is_product(value and value.producer())
    return any(map(_leads_from_a_product, maker.inputs))


def _drop_nan_guard(
    softmax: ir.Node, steps: list[tuple[ir.Node, ir.Value]], builder: Builder
) -> bool:
    """Where(IsNaN(p), 0, p) is for a query whose keys are all masked. With finite masks, such a
    query weighs them equally instead."""
    p = softmax.outputs[0]
    guard = next((node for node in p.consumers() if is_op(node, "Where")), None)
    check = guard and made_by(guard.inputs[0], "IsNaN")
    if not (guard and check and check.inputs[0] is p is guard.inputs[2]):
        return False
    if guard.outputs[0].is_graph_output():
        return False
    for step, scores in steps:
        if step.op_type == "Add":
            builder.before, lowest = step, builder.constant(_number(_LOWEST / 4), "lowest")
            finite = builder.op("Max", other_operand(step, scores), lowest, name="finite_mask")
            step.replace_input_with(int(step.inputs[0] is scores), finite)
    guard.outputs[0].replace_all_uses_with(p)
    return True


def _take_scale(product: ir.Node, position: int, builder: Builder) -> bool:
    """(a q) @ k == a (q @ k), and the scores are never rounded."""
    reader, moves = (product, position), []
    while (value := reader[0].inputs[reader[1]]) and (maker := value.producer()):
        if found := _scale_in(maker):
            reader[0].replace_input_with(reader[1], found[0])
            for moved in moves:  # saved statistics go by name
                moved.name = builder.unique(f"{moved.name}.unscaled")
            name = f"{name_of(product)}.scale"
            scale = builder.constant(_number(found[1]), name)
            builder.follow(product.outputs[0], "Mul", scale, name=name)
            return True
        if not (has_trait(maker, Trait.REARRANGING) and sole_consumer(value)):
            break
        reader, moves = (maker, 0), [*moves, value]
    return False
