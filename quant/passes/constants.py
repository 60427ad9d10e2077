"""Computes ahead of time what does not depend on the model's input."""

import numpy as np
import onnx_ir as ir

from ...runtime import FloatExecutor
from ...runtime.graph.building import Builder
from ...runtime.graph.nodes import attribute, constant_of, is_op, name_of, operand
from ...runtime.graph.operators import Trait, has_trait
from ...runtime.graph.qdq import DQ
from ...runtime.graph.shapes import rank_of, size_of
from .rules import for_each_node


def fold_constants(model: ir.Model) -> bool:
    """Replace every tensor that is computed from constants and known sizes by its value."""
    builder = Builder(model.graph)
    changed = False
    open_sizes: dict[ir.Value, np.ndarray] = {}
    for node in model.graph:
        sizes = known_sizes(node, open_sizes)
        if sizes is not None and node.outputs[0].uses():
            _use_constant(builder, node.outputs[0], sizes)
            changed = True

    folded: dict[ir.Node, None] = {}
    for node in model.graph:
        if _is_foldable(node) and all(
            value is None or value.const_value is not None or value.producer() in folded
            for value in node.inputs
        ):
            folded[node] = None
    results = [
        value
        for node in folded
        for value in node.outputs
        if any(use.node not in folded for use in value.uses())
    ]
    if results:
        for value, array in zip(results, evaluate(model, list(folded), results), strict=True):
            _use_constant(builder, value, array)
    return changed or bool(results)


@for_each_node
def fix_reshape_targets(node: ir.Node, builder: Builder) -> bool:
    """Give a Reshape a constant target where its output's shape can be written as one."""
    if not is_op(node, "Reshape") or constant_of(node.inputs[1]) is not None:
        return False
    source, shape = node.inputs[0], node.outputs[0].shape
    if source is None or shape is None or 0 in shape.dims:
        return False
    target = [size_of(node.outputs[0], axis) or -1 for axis in range(len(shape))]
    for axis, (before, after) in enumerate(zip(source.shape or (), shape, strict=False)):
        if isinstance(after, ir.SymbolicDim) and after.value is not None and before == after:
            target[axis] = 0  # copied from the input
    is_open = source.shape is None or not source.shape.is_static()
    if is_open and node.outputs[0].is_graph_output() and target and -1 not in target:
        target[0] = -1  # runtimes ignore an output's declared batch, so it is often wrong
    if target.count(-1) <= 1:
        node.replace_input_with(1, builder.constant(target, f"{name_of(node)}.shape", np.int64))
        node.attributes.pop("allowzero", None)
        return True
    return False


def _is_foldable(node: ir.Node) -> bool:
    return (
        node.domain == ""
        and node.op_type != DQ  # which is how a quantized weight is stored
        and not has_trait(node, Trait.RANDOM)
        and "Sequence" not in node.op_type
        and not any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
    )


def known_sizes(node: ir.Node, open_sizes: dict[ir.Value, np.ndarray]) -> np.ndarray | None:
    """The value of a Shape, or of a Gather or Slice of one, if the sizes it picks are known.

    `open_sizes` keeps those that are known in part, with -1 where open, for the nodes after it.
    """
    x = operand(node, 0)
    if is_op(node, "Shape") and (rank := rank_of(x)) is not None:
        whole = [size_of(x, axis) for axis in range(rank)]
        part = whole[attribute(node, "start") : attribute(node, "end")]
        sizes = np.array([-1 if size is None else size for size in part], np.int64)
    elif is_op(node, "Gather", "Slice") and x in open_sizes and open_sizes[x].ndim == 1:
        sizes = _picked(node, open_sizes[x])
    else:
        return None
    if sizes is None or sizes.min(initial=0) >= 0:
        return sizes
    open_sizes[node.outputs[0]] = sizes
    return None


def _picked(node: ir.Node, sizes: np.ndarray) -> np.ndarray | None:
    picks = [pick for pick in map(constant_of, node.inputs[1:]) if pick is not None]
    if len(picks) != len(node.inputs) - 1 or not picks[0].size:
        return None
    if node.op_type == "Slice":
        start, *rest = (pick.flat[0] for pick in picks[:2] + picks[3:])
        return sizes[slice(max(start, -len(sizes)), *rest)]  # ONNX clamps it going backwards too
    is_inside = np.all((-len(sizes) <= picks[0]) & (picks[0] < len(sizes)))
    return np.asarray(sizes[picks[0]]) if is_inside else None


def evaluate(model: ir.Model, nodes: list[ir.Node], results: list[ir.Value]) -> list[np.ndarray]:
    """Runs `nodes`, which are in order and read only each other and constants."""
    made = {value for node in nodes for value in node.outputs}
    constants = {v: None for node in nodes for v in node.inputs if v and v not in made}
    view = ir.GraphView(
        [],
        results,
        nodes=nodes,
        initializers=list(constants),
        opset_imports={"": model.opset_imports[""]},
        name="constants",
    )
    part = ir.Model(view, ir_version=max(model.ir_version, 4))  # type: ignore[arg-type]
    return list(FloatExecutor(part, outputs=[*map(name_of, results)]).run({}).values())


def _use_constant(builder: Builder, value: ir.Value, array: np.ndarray) -> None:
    constant = builder.constant(array, name := name_of(value))
    if not value.is_graph_output():  # stored ranges, such as a mask's, go by name
        value.name, constant.name = builder.unique(name), name
    for node, index in tuple(value.uses()):
        node.replace_input_with(index, constant)
