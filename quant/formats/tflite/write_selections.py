"""Selections by indices, such as those with which a detector that needs no NMS ends."""

import math

import numpy as np
import onnx_ir as ir

from ....runtime.graph.encoding import INT32
from ....runtime.graph.nodes import attribute, is_op
from ....runtime.graph.operators import Trait
from ....runtime.graph.walks import producer_before
from . import write_math
from .network import Operator, Tensor
from .writing import (
    FLOAT,
    NodeWriter,
    Placed,
    TfliteWriting,
    UnwritableError,
    dims,
    in_order,
    ints,
)

_INT64 = np.dtype("i8")


def _top_k(w: TfliteWriting, node: ir.Node) -> None:
    """TFLite's takes the largest along the last axis."""
    placed, shape = w.real(node.inputs[0]), dims(node.outputs[0])
    axis, is_largest = attribute(node, "axis", -1) % len(shape), attribute(node, "largest", 1)
    x, perm = w.with_last(placed, axis)
    held = [shape[at] for at in perm]
    if x.dtype != FLOAT:
        raise UnwritableError(f"it computes on {x.dtype}")
    x = x if is_largest else w.op("NEG", [x], x.shape)
    values, indices = Tensor(w.name, FLOAT, held), Tensor(w.name, INT32, held)
    w.operators.append(Operator("TOPK_V2", [x, ints(shape[axis])], [values, indices], {}))
    w.placed[node.outputs[0]] = Placed(values if is_largest else w.op("NEG", [values], held), perm)
    w.placed[node.outputs[1]] = Placed(w.cast(indices, _INT64), perm)


def _is_index(value: ir.Value | None) -> bool:
    """Then it is not negative, and int32 holds it."""
    if value is None or value.dtype != ir.DataType.INT64:
        return False
    return is_op(producer_before(value, Trait.REARRANGING), "TopK", "ArgMax", "ArgMin")


def _divide(w: TfliteWriting, node: ir.Node) -> None:
    """Div and Mod, which take an index into a flattened table apart. DIV has no int64 kernel."""
    divisor = w.array(node.inputs[1]) if _is_index(node.inputs[0]) else None
    if divisor is None or divisor.size != 1 or not 0 < divisor.item() < 2**31:
        if node.op_type == "Div":
            return write_math.WRITERS["Div"](w, node)
        raise UnwritableError("it does not divide an index by one positive constant")
    (x, perm), number = w.stored(node.inputs[0]), ints(divisor.item())
    x = w.cast(x, INT32)
    y = w.move("DIV", x, x.shape, number)
    if node.op_type == "Mod":
        y = w.move("SUB", x, x.shape, w.move("MUL", y, x.shape, number))
    y = w.arranged(Placed(w.cast(y, _INT64), perm), in_order(len(perm)))
    shape = dims(node.outputs[0])
    w.placed[node.outputs[0]] = Placed(w.reshape(y, shape), in_order(len(shape)))


def _gather_elements(w: TfliteWriting, node: ir.Node) -> None:
    """As a GATHER from the flattened table."""
    sizes, shape = dims(node.inputs[0]), dims(node.outputs[0])
    order, axis = in_order(len(shape)), attribute(node, "axis", 0) % len(shape)
    table, at = (w.arranged(w.stored(value), order) for value in node.inputs)
    at = w.cast(at, INT32)
    is_negative = w.cast(w.op("LESS", [at, ints(0)], shape, None, np.dtype(bool)), INT32)
    at = w.move("ADD", at, shape, w.move("MUL", is_negative, shape, ints(sizes[axis])))
    at = w.move("MUL", at, shape, ints(math.prod(sizes[axis + 1 :])))
    for other, places in enumerate(np.indices(shape, sparse=True)):
        if other != axis and places.size > 1:
            at = w.move("ADD", at, shape, ints(places * math.prod(sizes[other + 1 :])))
    y = w.move("GATHER", w.reshape(table, [math.prod(sizes)]), shape, at, axis=0)
    w.placed[node.outputs[0]] = Placed(y, order)


def _gather_nd(w: TfliteWriting, node: ir.Node) -> None:
    """As a GATHER of rows. The dynamo exporter picks an adaptive pool's uneven windows so."""
    if attribute(node, "batch_dims", 0):
        raise UnwritableError("it has batch_dims")
    sizes, shape, places = dims(node.inputs[0]), dims(node.outputs[0]), w.required(node.inputs[1])
    indexed = np.array(sizes[: places.shape[-1]])
    if not places.size or np.any((places < -indexed) | (places >= indexed)):
        raise UnwritableError("it has no index, or one outside its table")
    rows = np.ravel_multi_index(tuple(places.reshape(-1, len(indexed)).T), tuple(indexed), "wrap")
    x = w.arranged(w.stored(node.inputs[0]), in_order(len(sizes)))
    table = w.reshape(x, [int(indexed.prod()), math.prod(sizes[len(indexed) :])])
    y = w.reshape(w.gather(table, np.asarray(rows), 0), shape)
    w.placed[node.outputs[0]] = Placed(y, in_order(len(shape)))


WRITERS: dict[str, NodeWriter] = {
    "Div": _divide,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Mod": _divide,
    "TopK": _top_k,
}
