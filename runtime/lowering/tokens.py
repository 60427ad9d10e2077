"""Rules for norms, attention, products of two activations, GELU and embedding tables."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..arithmetic import sign_bit
from ..graph.layers import is_per_channel
from ..graph.nodes import (
    attribute,
    constant_of,
    is_op,
    made_by,
    name_of,
    operand,
    other_operand,
    sole_consumer,
)
from ..graph.norms import Norm
from ..graph.qdq import DQ, folded_constant
from ..ops.attention import Attend, Product
from ..ops.embedding import Embed
from ..ops.mix import Formula, Mix
from ..ops.norm import Normalise
from .state import Codes, Lowering, Sums, finite_ratio, held_encoding, rounding_after

_EPSILONS = (1e-6, 1e12)  # in squared steps: enough to keep 0 / 0 away; more than any variance


def norm(node: ir.Node, lowering: Lowering) -> None:
    x, out = lowering.codes(operand(node, 0)), rounding_after(node.outputs[0])
    if x and out and (found := Norm.of(node)):
        if not found.groups:
            lowering.prefer_channels_last(x)
        epsilon = float(np.clip(found.epsilon / float(x.encoding.scale) ** 2, *_EPSILONS))
        in_steps = replace(found.followed_by(1 / float(out.encoding.scale)), epsilon=epsilon)
        finite_ratio([in_steps.gain, in_steps.shift])
        common = (name_of(node), (x.tensor,), lowering.fresh(node.outputs[0]))
        lowering.finish(Normalise(*common, in_steps, x.encoding.zero_point, out.rounding), out)


def product(node: ir.Node, lowering: Lowering) -> None:
    """Attention is lowered at its second product, when its values are known too."""
    found = lowering.attentions.get(node) if lowering.opset >= 13 else None
    operands = found.operands if found else node.inputs
    codes = [x for value in operands if (x := lowering.codes(value))]
    out = rounding_after(node.outputs[0])
    if out is None or len(codes) < len(operands):
        return
    if any(len(lowering.shape(value) or ()) < 2 for value in operands):
        return
    tensors, output = tuple(x.tensor for x in codes), lowering.fresh(node.outputs[0])
    numbers = tuple(x.encoding for x in codes), float(out.encoding.scale), out.rounding
    if found is None:
        lowering.finish(Product(name_of(node), tensors, output, *numbers), out)
    else:
        tensors += (name_of(found.mask),) if found.mask else ()
        op = Attend(name_of(node), tensors, output, *numbers, found.scale, found.bias)
        lowering.finish(op, out)


def gelu(node: ir.Node, lowering: Lowering) -> None:
    """Of a layer's sums, and perhaps with a factor for each channel: all with one rounding."""
    x, value = node.inputs[0] and lowering.held.get(node.inputs[0]), node.outputs[0]
    if not isinstance(x, Sums) or (x.low, x.high) != (-np.inf, np.inf):
        return
    gain, scaling = np.ones(1, np.float32), sole_consumer(value)
    if scaling is not None and is_op(scaling, "Mul"):
        factors = constant_of(other_operand(scaling, value))
        if factors is None or not is_per_channel(factors, len(x.scale), x.rank, x.axis):
            return
        gain, value = factors.ravel(), scaling.outputs[0]
    if out := rounding_after(value):
        common = (name_of(node), (x.tensor,), lowering.fresh(value), Formula.GELU, (0,))
        gain = finite_ratio(gain / out.encoding.scale)
        op = Mix(*common, x.scale, out.rounding, offset=x.addend, gain=gain, axis=x.axis)
        lowering.finish(op, out)


def embedding(node: ir.Node, lowering: Lowering) -> None:
    stored, indices = made_by(operand(node, 0), DQ), operand(node, 1)
    table, found = stored and constant_of(stored.inputs[0]), stored and held_encoding(stored)
    if table is None or not found or table.ndim != 2 or table.itemsize != 1:
        return
    is_computed = indices is not None and folded_constant(indices) is None
    if is_computed and not attribute(node, "axis") and len(lowering.shape(indices) or ()) in (1, 2):
        codes = table.view(np.uint8) ^ sign_bit(found[1]) if sign_bit(found[1]) else table
        op = Embed(name_of(node), (name_of(indices),), lowering.fresh(node.outputs[0]), codes)
        lowering.held[node.outputs[0]] = Codes(lowering.emit(op), found[0])
