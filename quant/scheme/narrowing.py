"""Takes 16-bit activations to 8 bits, for a target that has no others."""

import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.building import Builder
from ...runtime.graph.encoding import UINT8, Encoding
from ...runtime.graph.nodes import constant_of, is_op, name_of
from ...runtime.graph.operators import Trait, has_trait
from ...runtime.graph.qdq import DQ, Q, activation_encoding_in, encoding_operands, is_wide


def narrowed(model: ir.Model) -> tuple[ir.Model, int]:
    """A copy in which each keeps its range, and how many there were. A bias is left as it is,
    since lowering rounds it to the steps of its layer's sums."""
    model, count = model.clone(), 0
    builder = Builder(model.graph)
    for node in list(model.graph):
        if (wide := activation_encoding_in(node)) is None or not is_wide(wide):
            continue
        narrow = Encoding.spanning(*wide.range)
        if is_op(node, Q) and (carriers := _carriers(node, wide)):
            count += 1
        elif is_op(node, DQ) and (codes := constant_of(node.inputs[0])) is not None:
            codes, carriers = narrow.quantize(wide.dequantize(codes)), [node]
            node.replace_input_with(0, builder.constant(codes, f"{name_of(node)}.codes"))
        else:
            continue
        _restate(carriers, encoding_operands(builder, narrow, name_of(node)))
    common.RemoveUnusedNodesPass()(model)
    return model, count


def _carriers(quantizer: ir.Node, encoding: Encoding) -> list[ir.Node]:
    """A Q and the nodes that read its codes. None at all if the codes' own values matter."""
    nodes = [quantizer]
    for node in nodes:
        if is_op(node, DQ):
            if activation_encoding_in(node) != encoding:
                return []
        elif node.outputs[0].is_graph_output():
            return []
        elif node is quantizer or has_trait(node, Trait.REARRANGING):
            nodes.extend(node.outputs[0].consumers())
        else:
            return []
    return nodes


def _restate(nodes: list[ir.Node], operands: list[ir.Value]) -> None:
    for node in nodes:
        if is_op(node, Q, DQ):
            node.resize_inputs(3)
            for index, value in enumerate(operands, 1):
                node.replace_input_with(index, value)
        if not is_op(node, DQ):
            node.attributes.pop("output_dtype", None)
            # A new type, as clones share theirs.
            node.outputs[0].type = ir.TensorType(ir.DataType.from_numpy(UINT8))
