"""Takes 16-bit activations to 8 bits, for a target that has them only in a stream."""

import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.attention import attention_from, is_product
from ...runtime.graph.building import Builder
from ...runtime.graph.clamps import clamp_of, quantizer_after
from ...runtime.graph.encoding import UINT8, Encoding
from ...runtime.graph.layers import matmul_bias_add
from ...runtime.graph.nodes import constant_of, is_op, name_of
from ...runtime.graph.operators import Trait, has_trait, is_layer
from ...runtime.graph.qdq import DQ, Q, activation_encoding_in, encoding_operands, is_wide
from ...runtime.graph.walks import has_integer_weights, rounded_bias_add
from .stream import has_wide_kernel


def narrowed(model: ir.Model) -> tuple[ir.Model, int]:
    """A copy in which each keeps its range, and how many there were. A bias is left as it is,
    since lowering rounds it to the steps of its layer's sums."""
    model, count = model.clone(), 0
    builder = Builder(model.graph)
    has_stream = any(has_trait(n, Trait.NORMALISING) or attention_from(n) for n in model.graph)
    for node in list(model.graph):
        if (wide := activation_encoding_in(node)) is None or not is_wide(wide):
            continue
        if has_stream and _is_in_stream(node):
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


def _is_in_stream(node: ir.Node) -> bool:
    """Whether the nodes on both sides of a Q, or after a constant's DQ, take 16 bits cheaply."""
    copies = node.successors() if is_op(node, Q) else [node]
    if not all(is_op(copy, DQ) and not copy.outputs[0].is_graph_output() for copy in copies):
        return False
    maker = node.inputs[0] and node.inputs[0].producer()
    while maker and (
        clamp_of(maker) or any(matmul_bias_add(n) is maker for n in maker.predecessors())
    ):
        maker = maker.predecessors()[0]
    sources = maker.predecessors() if maker else ()
    is_integer = any(is_op(source, DQ, "Gelu") for source in sources)
    is_made = not is_op(node, Q) or (
        is_integer and (is_op(maker, "Conv", "Gemm", "MatMul") or _takes_wide(maker))
    )
    return is_made and all(_takes_wide(reader) for copy in copies for reader in copy.successors())


def _takes_wide(node: ir.Node | None) -> bool:
    if node is not None and is_op(node, "Mul"):
        return any(
            factors is not None and factors.size > 1 for factors in map(constant_of, node.inputs)
        )
    if node is not None and is_layer(node):
        if not has_integer_weights(node):
            return is_product(node)
        if not (quantizer_after(node.outputs[0]) or rounded_bias_add(node)):
            return False
    return has_wide_kernel(node) or has_trait(node, Trait.SIZING)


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
