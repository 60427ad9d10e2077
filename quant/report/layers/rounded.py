"""The float tensors that an INT8 file rounds, and what rounding does to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import onnx_ir as ir

from ....calib import _measure
from ....calib.tensors import by_channel, dense
from ....runtime.graph.chains import chain_from
from ....runtime.graph.channels import channel_axis
from ....runtime.graph.clamps import clamps_after
from ....runtime.graph.encoding import Encoding, step_count
from ....runtime.graph.layers import matmul_bias_add
from ....runtime.graph.nodes import name_of
from ....runtime.graph.operators import Role, is_layer, row_of
from ....runtime.graph.qdq import is_wide
from .matching import Match

# The histogram covers the encoding's range, and half as much again on either side.
BINS = 64
_NEGATIVES, _NEARLY_ZERO = np.linspace(-12, 0, 49), 0.02


@dataclass(frozen=True)
class RoundedTensor:
    """`owner` gets the error: the last layer before it, or its reader if that is float."""

    value: ir.Value
    owner: ir.Node
    encoding: Encoding
    factors: np.ndarray | None
    centres: np.ndarray | None = None

    @property
    def name(self) -> str:
        return name_of(self.value)

    @cached_property
    def floor(self) -> float:
        """Below this, its only reader, such as a hard-swish, gives 0: clipping there is no loss."""
        chain = chain_from(self.value)
        if not chain or self.value.is_graph_output():
            return -np.inf
        is_flat = np.logical_and.accumulate(np.abs(chain.at(_NEGATIVES)) < _NEARLY_ZERO)
        is_only_reader = set(self.value.consumers()) <= set(chain.nodes)
        is_rectifier = is_only_reader and chain.at(np.array([3.0]))[0] > 1
        return float(_NEGATIVES[is_flat].max(initial=-np.inf)) if is_rectifier else -np.inf

    @property
    def codes(self) -> int:
        return step_count(self.encoding.dtype) + 1

    @property
    def bin_edges(self) -> tuple[float, float]:
        ends = np.array([-0.5, 1.5]) * self.codes - self.encoding.zero_point
        return float(ends[0] * self.encoding.scale), float(ends[1] * self.encoding.scale)


def find_rounded(simplified: ir.Model, matches: Sequence[Match]) -> list[RoundedTensor]:
    """The outputs and inputs of the integer layers. Pixel inputs are exact, and are left out."""
    rounded: dict[ir.Value, RoundedTensor] = {}
    for match in matches:
        _, result, _ = clamps_after((matmul_bias_add(match.node) or match.node).outputs[0])
        if encoding := match.stored.output_encoding:
            rounded[result] = RoundedTensor(result, match.node, encoding, match.channels.writes)

    places = {match.node: place for place, match in enumerate(matches)}
    latest: dict[ir.Node | None, int] = {}
    for node in simplified.graph:
        before = max((latest.get(maker, -1) for maker in node.predecessors()), default=-1)
        latest[node] = places.get(node, -1 if is_layer(node) else before)
    for match in matches:
        source, encoding = match.node.inputs[0], match.stored.input_encoding
        if source is None or encoding is None or match.channels.reads_pixels:
            continue
        earlier = (rounded[value] for value in _moved_from(source) if value in rounded)
        if not any(tensor.encoding == encoding for tensor in earlier):
            place = latest.get(source.producer(), -1)
            owner = matches[place].node if place >= 0 else match.node
            maps = match.channels.reads, match.channels.offset
            known = rounded.get(source)
            if known is None or is_wide(known.encoding):  # its 8-bit copy is what matters
                rounded[source] = RoundedTensor(source, owner, encoding, *maps)
    return list(rounded.values())


def _moved_from(value: ir.Value) -> list[ir.Value]:
    """The value, and those of which it is a rearrangement."""
    chain = [value]
    while (maker := chain[-1].producer()) and row_of(maker).role is Role.MOVE and maker.inputs[0]:
        chain.append(maker.inputs[0])
    return chain


@dataclass
class RoundingTally:
    """Totals over a tensor's values, taken as stored: each channel divided by its factor."""

    signal: float
    noise: float
    values: int
    clipped: int
    low: np.ndarray  # per channel
    high: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, tensor: RoundedTensor, x: np.ndarray) -> tuple[Self, np.ndarray]:
        """With the error of each value of `x`, in the float model's units."""
        scale, zero_point = np.float32(tensor.encoding.scale), tensor.encoding.zero_point
        axis = channel_axis(tensor.value)
        channels = x.shape[axis] if x.ndim > 1 else 1
        factors, centres = (
            dense(own if own is not None and len(own) == channels else np.full(channels, neutral))
            for own, neutral in ((tensor.factors, 1), (tensor.centres, 0))
        )
        maps = dense(by_channel(x, channels, axis))
        error, ends = np.empty_like(maps), np.empty((2, channels), np.float32)
        counts, codes = np.zeros(BINS, np.int64), (int(zero_point), tensor.codes)
        signal, noise, clipped = _measure.tally_rounding(
            maps, tensor.floor, centres, scale * factors, *codes, error, ends, counts
        )
        found = cls(signal, noise, maps.size, clipped, ends[0] * scale, ends[1] * scale, counts)
        if channels == 1 or not axis:
            return found, error.reshape(x.shape)
        return found, np.moveaxis(error.reshape(np.moveaxis(x, axis, 1).shape), 1, axis)

    def merge(self, other: Self) -> None:
        self.signal += other.signal
        self.noise += other.noise
        self.values += other.values
        self.clipped += other.clipped
        self.counts += other.counts
        if len(self.low) != len(other.low):  # the number of channels varies with the input
            self.low, self.high = self.low.min(keepdims=True), self.high.max(keepdims=True)
            other.low, other.high = other.low.min(keepdims=True), other.high.max(keepdims=True)
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
