"""Fuses x * gate(x) into one native step, where the gate is a 1x1 depthwise convolution of x and
perhaps a table. That is how hard-swish, SiLU and Mish let a factor for each channel through."""

from collections import Counter

import numpy as np

from .native_graph import NativeGraph, NativeNode

_ONE_TAP = [1, 1, 1, 0] * 2
_LARGEST_BIAS = 2**30  # so that the sum does not wrap


def with_fused_gates(graph: NativeGraph) -> NativeGraph:
    readers = Counter(number for node in graph.nodes for number in node.inputs)
    readers.update(slot.number for slot in graph.outputs)
    private = {node.output: node for node in graph.nodes if readers[node.output] == 1}
    nodes = {node.output: node for node in graph.nodes}
    for product in (node for node in graph.nodes if node.kind == "multiply"):
        for side in (0, 1):
            x, last = product.inputs[side], private.get(product.inputs[1 - side])
            lookup = last if last and last.kind == "lookup" else None
            conv = private.get(lookup.inputs[0]) if lookup else last
            if not (last and conv and conv.inputs == [x] and _is_affine(conv, graph)):
                continue
            if gate := _gate(conv, lookup, product, side):
                nodes[product.output] = gate
                for number in {conv.output, last.output}:
                    del nodes[number]
    return graph._replace(nodes=list(nodes.values()))


def _is_affine(node: NativeNode, graph: NativeGraph) -> bool:
    """Whether it is a convolution whose float32(sums) is fma(x - zero, weight, bias)."""
    if node.kind != "conv" or graph.tensors[node.inputs[0]] != graph.tensors[node.output]:
        return False
    fields, bias = node.fields, node.fields["bias"].astype(np.int64)
    is_depthwise = fields["groups"].item() == len(fields["weights"]) == len(bias)
    is_exact = (bias.astype(np.float32) == bias) & (abs(bias) <= _LARGEST_BIAS)
    return is_depthwise and fields["window"].tolist() == _ONE_TAP and bool(is_exact.all())


def _gate(
    conv: NativeNode, lookup: NativeNode | None, product: NativeNode, side: int
) -> NativeNode | None:
    """`side` is where the product has x."""
    zeros = product.fields["zero"], product.fields["other_zero"]
    if zeros[side] != conv.fields["input_zero"]:
        return None
    fields = {
        "zero": zeros[side],
        "weights": conv.fields["weights"].astype(np.float32),
        "bias": conv.fields["bias"].astype(np.float32),
        "multiplier": conv.fields["multiplier"],
        "gate_rounding": conv.fields["rounding"],
        "table": lookup.fields["table"] if lookup else np.zeros(0, np.uint8),
        "other_zero": zeros[1 - side],
        "ratio": product.fields["ratio"],
        "rounding": product.fields["rounding"],
    }
    return NativeNode("gate", product.name, conv.inputs, product.output, fields)
