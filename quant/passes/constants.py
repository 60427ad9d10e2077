"""Computes ahead of time what does not depend on the model's input."""

import numpy as np
import onnx_ir as ir

from ...runtime import FloatExecutor
from ..graph import Builder, attribute, constant_of, is_op, name_of
from .shapes import rank_of, size_of

# DequantizeLinear is how a quantized weight is stored; the others differ from run to run.
_NEVER_FOLDED = {
    "DequantizeLinear",
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


def fold_constants(model: ir.Model) -> bool:
    """Replace every tensor that is computed from constants and known sizes by its value."""
    builder = Builder(model.graph)
    changed = False
    for node in model.graph:
        sizes = _known_sizes(node)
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
        for value, array in zip(results, _evaluate(model, list(folded), results), strict=True):
            _use_constant(builder, value, array)
    return changed or bool(results)


def fix_reshape_targets(model: ir.Model) -> bool:
    """Give a Reshape a constant target where its output's shape can be written as one."""
    builder = Builder(model.graph)
    changed = False
    for node in model.graph:
        if not is_op(node, "Reshape") or constant_of(node.inputs[1]) is not None:
            continue
        source, shape = node.inputs[0], node.outputs[0].shape
        if source is None or shape is None or 0 in shape.dims:
            continue
        target = [size_of(node.outputs[0], axis) or -1 for axis in range(len(shape))]
        for axis, (before, after) in enumerate(zip(source.shape or (), shape, strict=False)):
            if isinstance(after, ir.SymbolicDim) and after.value is not None and before == after:
                target[axis] = 0  # copied from the input
        if target.count(-1) <= 1:
            node.replace_input_with(1, builder.constant(target, f"{name_of(node)}.shape", np.int64))
            node.attributes.pop("allowzero", None)
            changed = True
    return changed


def _is_foldable(node: ir.Node) -> bool:
    return (
        node.domain == ""
        and node.op_type not in _NEVER_FOLDED
        and "Sequence" not in node.op_type
        and not any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
    )


def _sizes_given_by(node: ir.Node | None) -> np.ndarray | None:
    """The output of a Shape node, with -1 for each size that is not known."""
    if node is None or not is_op(node, "Shape") or (rank := rank_of(node.inputs[0])) is None:
        return None
    sizes = [size_of(node.inputs[0], axis) for axis in range(rank)]
    part = slice(attribute(node, "start"), attribute(node, "end"))
    return np.array([-1 if size is None else size for size in sizes], np.int64)[part]


def _known_sizes(node: ir.Node) -> np.ndarray | None:
    """The value of a Shape, or of a Gather or Slice of one, if the sizes it picks are known."""
    sizes = _sizes_given_by(node)
    if is_op(node, "Gather", "Slice") and node.inputs[0] is not None:
        whole = _sizes_given_by(node.inputs[0].producer())
        picks = [pick for pick in map(constant_of, node.inputs[1:]) if pick is not None]
        if whole is None or len(picks) != len(node.inputs) - 1:
            return None
        if node.op_type == "Slice":
            step = picks[3].item() if len(picks) > 3 else 1
            sizes = whole[picks[0].item() : picks[1].item() : step]
        elif np.all((-len(whole) <= picks[0]) & (picks[0] < len(whole))):
            sizes = np.asarray(whole[picks[0]])
    return sizes if sizes is not None and np.all(sizes >= 0) else None


def _evaluate(model: ir.Model, nodes: list[ir.Node], results: list[ir.Value]) -> list[np.ndarray]:
    constants = {v: None for n in nodes for v in n.inputs if v and v.const_value is not None}
    view = ir.GraphView(
        [],
        results,
        nodes=nodes,
        initializers=list(constants),
        opset_imports=model.opset_imports,
        name="constants",
    )
    part = ir.Model(view.clone(), ir_version=model.ir_version)
    return list(FloatExecutor(part, outputs=[name_of(value) for value in results]).run({}).values())


def _use_constant(builder: Builder, value: ir.Value, array: np.ndarray) -> None:
    constant = builder.constant(array, name_of(value))
    for node, index in tuple(value.uses()):
        node.replace_input_with(index, constant)
