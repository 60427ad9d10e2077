"""Gives a model the float inputs and outputs of `net_run`."""

from collections.abc import Iterable

import onnx_ir as ir

from ....runtime import ModelError
from ....runtime.graph.building import Builder
from ....runtime.graph.nodes import attribute, constant_of, is_op, name_of, operand, sole_consumer
from ....runtime.graph.operators import Trait
from ....runtime.graph.qdq import DQ, Q
from ....runtime.graph.walks import chain_after


def dequantize_ends(graph: ir.Graph) -> None:
    """Makes each quantized input and output float, with its Q or DQ inside the graph."""
    builder = Builder(graph)
    for chain in (chain_after(value, Trait.REARRANGING) for value in graph.inputs):
        codes, uses = chain[-1], list(chain[-1].uses())
        is_quantized = all(is_op(node, DQ) and at == 0 for node, at in uses)
        if uses and codes.dtype and is_quantized:
            scale, zero_point = uses[0].node.inputs[1], operand(uses[0].node, 2)
            zero_point = zero_point or builder.constant(0, "zero_point", codes.dtype.numpy())
            assert scale is not None
            if codes.dtype.itemsize != 1 or getattr(constant_of(scale), "size", 1) > 1:
                raise ModelError(
                    f"input '{name_of(chain[0])}' is quantized, and C takes such an input only "
                    "with 8 bits and one scale. Quantize the float model with eightfold."
                )
            rounded = builder.op(Q, codes, scale, zero_point)
            _make_float(chain)
            for node, index in uses:
                node.replace_input_with(index, rounded)
    for node in [node for node in graph if is_op(node, Q)]:
        codes, *moved = chain = chain_after(node.outputs[0], Trait.REARRANGING)
        if chain[-1].is_graph_output():
            real = builder.op(DQ, codes, *filter(None, node.inputs[1:]))
            real.shape = codes.shape
            _make_float([real, *moved])
            if moved and (first := moved[0].producer()):
                first.replace_input_with(0, real)
            else:
                graph.outputs[graph.outputs.index(codes)] = real
                real.name, codes.name = codes.name, builder.unique(f"{name_of(codes)}.codes")
    graph.sort()


def drop_input_casts(graph: ir.Graph) -> None:
    """Makes an input float if it is only cast to float. The Cast would hide its layout."""
    for chain in (chain_after(value, Trait.REARRANGING) for value in graph.inputs):
        node = sole_consumer(chain[-1])
        if node and is_op(node, "Cast") and attribute(node, "to") == ir.DataType.FLOAT:
            _make_float(chain)
            if not node.outputs[0].is_graph_output():
                node.outputs[0].replace_all_uses_with(chain[-1])
                graph.remove(node, safe=True)


def _make_float(values: Iterable[ir.Value]) -> None:
    for value in values:
        value.type = ir.TensorType(ir.DataType.FLOAT)  # a new one, as clones share theirs
