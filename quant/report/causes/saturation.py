"""Looks for weights whose products can overflow int16 on x86 without VNNI."""

import numpy as np
import onnx_ir as ir

from ....runtime.graph.layers import stores_inputs_first
from ....runtime.graph.nodes import attribute, constant_of, is_op, name_of, operand
from ....runtime.graph.operators import Trait, is_layer
from ....runtime.graph.qdq import DQ, quantized_constant
from ....runtime.graph.walks import producer_before
from ...formats.common.metadata import TARGET_KEY
from ...scheme.pair_rule import PAIR_LIMIT, widest_pair
from ...scheme.profiles import PROFILES
from ..layers.gates import is_gate
from .check import Check

_NAME = "saturation"
_NAMED = 3
_NEXT_STEP = (
    "To deploy on such a CPU, quantize the float model with `eightfold quantize`, whose weights "
    "cannot saturate. To keep this file, set the session entry `session.x64quantprecision` to 1 in "
    "onnxruntime, or have its quantizer make 7-bit weights."
)


def check_saturation(int8_model: ir.Model) -> Check:
    target = int8_model.metadata_props.get(TARGET_KEY, "")
    if target in PROFILES and not PROFILES[target].pair_rule:
        return Check(_NAME, "passed", f"The model is for {target}, whose kernels cannot saturate.")
    shares: dict[str, float] = {}
    for node in int8_model.graph.all_nodes():
        if (filters := _signed_filters(node)) is not None and not is_gate(node):
            shares[name_of(node)] = float((widest_pair(filters) > PAIR_LIMIT).mean())
    if not shares:
        reason = "No layer multiplies quantized activations by constant int8 weights."
        return Check(_NAME, "not checked", reason)
    worst = sorted((name for name in shares if shares[name]), key=lambda name: -shares[name])
    if not worst:
        finding = (
            f"In the layers with int8 weights ({len(shares)}), no two neighbouring weights sum to "
            f"more than {PAIR_LIMIT}, so x86 CPUs without VNNI cannot saturate on them."
        )
        return Check(_NAME, "passed", finding)
    named = ", ".join(f"'{name}' ({shares[name]:.0%} of its filters)" for name in worst[:_NAMED])
    finding = (
        f"In {len(worst)} of {len(shares)} layers with int8 weights, two neighbouring weights sum "
        f"to more than {PAIR_LIMIT}: {named}{', and others' * (len(worst) > _NAMED)}. On x86 CPUs "
        "without VNNI, other runtimes can saturate there, and lose more than this report shows."
    )
    return Check(_NAME, "warning", finding, _NEXT_STEP)


def _signed_filters(node: ir.Node) -> np.ndarray | None:
    """int8 codes arranged as `Weights.filters`. The zero point stays in, as it does on x86."""
    codes = None
    if is_op(node, "ConvInteger", "MatMulInteger"):
        codes = constant_of(operand(node, 1))
    elif is_layer(node) and _is_quantized(node.inputs[0]):
        stored = quantized_constant(operand(node, 1))
        codes = stored and stored.codes
    if codes is None or codes.dtype != np.int8 or codes.ndim < 2 or not codes.size:
        return None
    if "Conv" in node.op_type:
        filters = codes.reshape(attribute(node, "group", 1), -1, *codes.shape[1:])
    else:
        filters = codes.reshape(-1, *codes.shape[-2:])
    swapped = stores_inputs_first(node) and node.op_type != "ConvInteger"
    return (filters.swapaxes(1, 2) if swapped else filters).astype(np.int16)


def _is_quantized(value: ir.Value | None) -> bool:
    """Whether a layer's input is quantized. If only its weights are, it runs in float."""
    return value is not None and is_op(producer_before(value, Trait.COPYING), DQ)
