"""The float tensors that an INT8 file rounds, and what rounding does to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from ....calib.nodes import by_channel
from ...graph import LAYERS, is_op, name_of, sole_consumer
from ...passes.activations import clamp_of
from ...scheme.grid import TOP, Grid
from ...scheme.operators import OPERATORS, Role
from .matching import Match

# The histogram covers the grid, and half as much again on either side.
BINS, _CODES_PER_BIN, _MARGIN = 64, 8, 128


@dataclass(frozen=True)
class Site:
    """`owner` is the last layer on the way to the tensor, or if that is in float, its reader."""

    tensor: str
    owner: ir.Node
    grid: Grid
    factors: np.ndarray | None

    @property
    def bin_edges(self) -> tuple[float, float]:
        ends = np.array([0, BINS * _CODES_PER_BIN]) - _MARGIN - self.grid.zero_point
        return float(ends[0] * self.grid.scale), float(ends[1] * self.grid.scale)


def find_sites(simplified: ir.Model, matches: Sequence[Match]) -> list[Site]:
    """The outputs and inputs of the integer layers. Pixels on their own grid lose nothing."""
    sites: dict[ir.Value, Site] = {}
    for match in matches:
        result = match.node.outputs[0]
        while (clamp := sole_consumer(result)) is not None and clamp_of(clamp):
            result = clamp.outputs[0]
        if grid := match.stored.output_grid:
            sites[result] = Site(name_of(result), match.node, grid, match.channels.writes)

    places = {match.node: place for place, match in enumerate(matches)}
    latest: dict[ir.Node | None, int] = {}
    for node in simplified.graph:
        before = max((latest.get(maker, -1) for maker in node.predecessors()), default=-1)
        latest[node] = places.get(node, -1 if is_op(node, *LAYERS) else before)
    for match in matches:
        source, grid = match.node.inputs[0], match.stored.input_grid
        if source is None or grid is None or match.channels.offset is not None:
            continue
        if not any(value in sites and sites[value].grid == grid for value in _moved_from(source)):
            place = latest.get(source.producer(), -1)
            owner = matches[place].node if place >= 0 else match.node
            sites.setdefault(source, Site(name_of(source), owner, grid, match.channels.reads))
    return list(sites.values())


def _moved_from(value: ir.Value) -> list[ir.Value]:
    """The value, and those of which it is a rearrangement."""
    chain = [value]
    while (maker := chain[-1].producer()) and (spec := OPERATORS.get(maker.op_type)):
        if spec.role is not Role.MOVE or maker.inputs[0] is None:
            break
        chain.append(maker.inputs[0])
    return chain


@dataclass
class Rounding:
    """Totals over a site's values, taken as stored: each channel divided by its factor."""

    signal: float
    noise: float
    values: int
    clipped: int
    low: np.ndarray  # per channel
    high: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, site: Site, x: np.ndarray) -> tuple[Self, np.ndarray]:
        """With the error of each value of `x`, in the float model's units."""
        scale, zero_point = np.float32(site.grid.scale), site.grid.zero_point
        channels = x.shape[1] if x.ndim > 1 else 1
        has_factors = site.factors is not None and len(site.factors) == channels
        step = scale * (site.factors[:, None] if site.factors is not None and has_factors else 1)
        exact = by_channel(x.astype(np.float32, copy=False), channels) / step
        codes = np.rint(exact)
        error = codes.clip(-zero_point, TOP - zero_point)
        clipped = np.count_nonzero(error != codes)
        error -= exact
        # Exact zeros, which every grid holds, would dwarf the other bins after a Relu.
        bins = (codes[exact != 0] + (zero_point + _MARGIN)) * np.float32(1 / _CODES_PER_BIN)
        found = cls(
            signal=float(np.square(exact).sum(dtype=np.float64)),
            noise=float(np.square(error).sum(dtype=np.float64)),
            values=exact.size,
            clipped=int(clipped),
            low=exact.min(axis=(0, 2)) * scale,
            high=exact.max(axis=(0, 2)) * scale,
            counts=np.bincount(bins.clip(0, BINS - 1).astype(np.intp), minlength=BINS),
        )
        return found, (error * step).reshape(x.shape)

    def merge(self, other: Self) -> None:
        self.signal += other.signal
        self.noise += other.noise
        self.values += other.values
        self.clipped += other.clipped
        self.counts += other.counts
        if len(self.low) != len(other.low):  # axis 1 is a length, not channels
            self.low, self.high = (self.low.min(keepdims=True), self.high.max(keepdims=True))
            other.low, other.high = other.low.min(keepdims=True), other.high.max(keepdims=True)
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
