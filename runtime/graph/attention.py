"""Recognises Softmax(scale * q @ k + masks) @ v, in the form that quant/passes/ gives it."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from .nodes import attribute, constant_of, is_op, other_operand, sole_consumer
from .qdq import folded_constant
from .shapes import rank_of, shape_of, size_of

MASKING = -1e4  # a score this low has no weight, and exporters add no less to hide a key


class Attention(NamedTuple):
    nodes: tuple[ir.Node, ...]  # from the first product to the second
    scale: float
    bias: np.ndarray | None  # the sum of the constants added to the scores of one or all images
    mask: ir.Value | None  # or else a computed tensor that is

    @property
    def operands(self) -> list[ir.Value | None]:
        """The queries, the keys as columns, and the values."""
        return [*self.nodes[0].inputs, self.nodes[-1].inputs[1]]


def is_product(node: ir.Node | None) -> bool:
    """Whether it is a MatMul of two computed tensors, neither of them a vector."""
    if node is None or not is_op(node, "MatMul"):
        return False
    return all(constant_of(v) is None and rank_of(v) not in (0, 1) for v in node.inputs)


def attention_from(product: ir.Node) -> Attention | None:
    """The attention whose scores `product` computes, if nothing else reads them."""
    if not is_product(product):
        return None
    nodes, scale, biases, masks = [product], 1.0, [], []
    scores = value = product.outputs[0]
    while (node := sole_consumer(value)) and is_op(node, "Add", "Mul", "Reshape"):
        other = other_operand(node, value)
        constant = folded_constant(other)
        if node.op_type == "Reshape":
            if not _only_groups_windows(scores, node.outputs[0]):
                return None
        elif node.op_type == "Add":
            (masks if constant is None else biases).append(other if constant is None else constant)
        elif constant is None or constant.size != 1 or biases or masks:
            return None
        else:
            scale *= constant.item()
        nodes.append(node)
        value = node.outputs[0]
    second = node and is_op(node, "Softmax") and sole_consumer(node.outputs[0])
    if not (node and second and is_product(second)) or second.inputs[0] is not node.outputs[0]:
        return None
    rank, is_reshaped = rank_of(value), any(is_op(n, "Reshape") for n in nodes)
    if is_reshaped and not _repeats_by_image(biases, rank_of(scores) or 0):
        return None
    if attribute(node, "axis", -1) not in (-1, rank and rank - 1) or rank != rank_of(scores):
        return None
    if masks and (masks[1:] or biases or is_reshaped):
        return None
    bias = sum(biases[1:], biases[0]) if biases else None
    if bias is not None and rank and bias.ndim > rank:
        bias = bias.reshape(bias.shape[-rank:])
    mask = masks[0] if masks else None
    if (bias is not None and bias.shape[-1:] in ((), (1,))) or size_of(mask, -1) == 1:
        return None  # a mask of queries, which no Softmax over keys needs
    return Attention((*nodes, node, second), scale, bias, mask)


def _only_groups_windows(scores: ir.Value, reshaped: ir.Value) -> bool:
    """Attention in windows gives its scores a leading axis of images, to add a mask by window."""
    before, after = shape_of(scores) or (), shape_of(reshaped) or ()
    if len(before) < 3 or None in before[1:]:
        return bool(before and None not in before) and after in (before, (1, *before))
    return after[1:] == before[1:] or (after[2:] == before[1:] and None not in after[1:])


def _repeats_by_image(biases: list[np.ndarray], rank: int) -> bool:
    """Whether the biases are the same for each image, and agree on the number of windows."""
    if any(math.prod(bias.shape[:-rank]) != 1 for bias in biases):
        return False
    return len({bias.shape[-rank] for bias in biases if bias.ndim >= rank} - {1}) <= 1
