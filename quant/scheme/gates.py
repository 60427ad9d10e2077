"""Lets a channel's factor cross hard-swish, SiLU and Mish.

Each is x * g(x), so f(x) / s == (x / s) * g(x). A 1x1 depthwise convolution gives the gate g its x
back, over the few units in which g changes. Every part is an ordinary 8-bit operator.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder
from ...runtime.graph.chains import chain_from, evaluated
from ...runtime.graph.channels import channel_axis, channel_count
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.nodes import constant_of, name_of
from ...runtime.graph.shapes import rank_of
from .constants import dequantized_constant
from .partition import Partition
from .rounding import RoundedWeights, rounded_gains

_PROBE = np.linspace(-12, 12, 97)
GATE_STEP = 0.01  # a gate's own roundings harm its result about as much as steps of this size


class GateForm(NamedTuple):
    """g(x) = functions(clip(gain * x + shift)), clipped to the range of `encoding`."""

    gain: float
    shift: float
    encoding: Encoding
    functions: tuple[str, ...] = ()

    def at(self, x: np.ndarray) -> np.ndarray:
        x = (self.gain * x + self.shift).clip(*self.encoding.range)
        for op_type in self.functions:
            x = evaluated(ir.node(op_type, []), x)
        return x


_UNIT = Encoding.spanning(0, 1)
_PROBABILITY = Encoding(1 / 256, 0)  # in steps of 1/255, one half would be a tie
_FORMS = (
    GateForm(1 / 6, 0.5, _UNIT),
    GateForm(1, 0, Encoding(1 / 20, 128), ("Sigmoid",)),  # beyond 6.4 it rounds to 0 or 1
    GateForm(1, 0, Encoding(1 / 26, 166), ("Softplus", "Tanh")),
)


class Gate(NamedTuple):
    source: ir.Value
    result: ir.Value
    nodes: tuple[ir.Node, ...]
    form: GateForm


def find_gates(parts: Partition) -> list[Gate]:
    """They are recognised by their values, since exporters spell them in many ways."""
    gates = []
    for source in parts.owner_of:
        is_map = rank_of(source) in (3, 4) and channel_axis(source) == 1 and channel_count(source)
        chain = chain_from(source) if is_map and source not in parts.in_chains else None
        if chain and chain.result in parts.owner_of and set(chain.nodes) <= parts.integer.keys():
            y = chain.at(_PROBE)
            fits = (form for form in _FORMS if np.allclose(y, _PROBE * form.at(_PROBE), 3e-3, 0.03))
            if form := next(fits, None):
                gates.append(Gate(source, chain.result, chain.nodes, form))
    return gates


def spell_gate(
    builder: Builder,
    gate: Gate,
    x: ir.Value,
    product: ir.Node,
    factors: np.ndarray,
    source: Encoding,
) -> list[tuple[ir.Value, Encoding]]:
    """Replaces `product`, which computes a copy of the gate's result from `x`. `source` is
    x's encoding. Returns the new tensors that must be rounded."""
    form, name, builder.before = gate.form, f"{name_of(product)}.gate", product
    kernel = [1] * ((rank_of(x) or 0) - 2)
    codes, scales = rounded_gains(factors * form.gain, form.shift, float(source.scale))
    codes = codes.reshape(-1, 1, *kernel)
    gain = RoundedWeights(codes, scales, np.full(len(factors), form.shift))
    weight = dequantized_constant(builder, f"{name}.weight", codes, scales, 0)
    bias = dequantized_constant(
        builder, f"{name}.bias", gain.integer_bias(source), gain.bias_scales(source), 0
    )
    value = builder.op("Conv", x, weight, bias, name=name, group=len(factors), kernel_shape=kernel)
    rounded = [(value, form.encoding)]
    for op_type in form.functions:
        value.shape, value.type = x.shape, x.type
        value = builder.op(op_type, value, name=f"{name}.{op_type.lower()}")
    value.shape, value.type = x.shape, x.type
    if form.functions:
        rounded.append((value, _PROBABILITY))
    product.op_type = "Mul"
    product.attributes.clear()
    product.resize_inputs(2)
    product.replace_input_with(0, x)
    product.replace_input_with(1, value)
    return rounded


def without_source_factors(
    factors: dict[ir.Value, np.ndarray], gates: Sequence[Gate], parts: Partition
) -> dict[ir.Value, np.ndarray]:
    """Where a gate's source is not rounded, the layer that makes it can write its true values."""
    sources = {gate.source for gate in gates if parts.maker_of(gate.source) in parts.layers}
    own = {g.source for g in gates if set(g.source.consumers()) <= set(g.nodes)} & sources
    own = {value for value in own if not parts.absorbed_clamp(value)}
    return {value: factor for value, factor in factors.items() if value not in own}


def scale_around(
    builder: Builder, nodes: Sequence[ir.Node], before: np.ndarray | None, after: np.ndarray
) -> None:
    """A gate in float: its `nodes` read their source times `before`, and their result is divided
    by `after`."""
    x, y = next(v for v in nodes[0].inputs if v and constant_of(v) is None), nodes[-1].outputs[0]
    name, shape = name_of(nodes[-1]), (-1, *[1] * ((rank_of(x) or 0) - 2))
    if before is not None:
        builder.before = min(nodes, key=builder.graph.index)
        factors = builder.constant(before.reshape(shape), f"{name}.factors", np.float32)
        true = builder.op("Mul", x, factors, name=f"{name}.unscaled")
        for reader, index in tuple(x.uses()):
            if reader in nodes:
                reader.replace_input_with(index, true)
    factors = builder.constant(1 / after.reshape(shape), f"{name}.factors", np.float32)
    builder.follow(y, "Mul", factors, name=f"{name}.scaled")
