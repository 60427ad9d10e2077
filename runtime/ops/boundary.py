"""Where float tensors enter and leave an integer program."""

from dataclasses import dataclass, field

import numpy as np

from ..graph.encoding import Encoding
from ..native_graph import NativeBuilder, Shape, Slot, last_axis
from ..program import Op


@dataclass(frozen=True, eq=False)
class Prologue:
    """Done to a float image on its way in, in this order. The arrays are per channel, or single."""

    channels_last: bool = False
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # zeros: top, left, bottom, right
    multiplier: np.ndarray = field(default_factory=lambda: np.ones(1, np.float32))
    addend: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))


@dataclass(frozen=True, eq=False)
class Quantize(Op):
    encoding: Encoding
    prologue: Prologue | None = None
    channels_last: bool = False  # its codes are best stored with the last axis innermost

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        if self.prologue is None:
            return x
        top, left, bottom, right = self.prologue.pads
        x = (x[0], x[3], *x[1:3]) if self.prologue.channels_last else x
        images, channels, height, width = x
        np.broadcast_to(self.prologue.multiplier + self.prologue.addend, channels)
        return images, channels, top + height + bottom, left + width + right

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        if prologue := self.prologue:
            top, left, bottom, right = prologue.pads
            x = x.transpose(0, 3, 1, 2) if prologue.channels_last else x
            x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
            x = x * prologue.multiplier[:, None, None] + prologue.addend[:, None, None]
        return self.encoding.quantize(x.astype(np.float32, copy=False))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        shape = self.shape(x.shape)
        if not self.channels_last or self.prologue or len(shape) < 3:
            return self._build(builder, x, shape, self.prologue or Prologue())
        return self._build(builder, x, shape, Prologue(channels_last=True), last_axis(shape))

    def _build(
        self, builder: NativeBuilder, x: Slot, shape: Shape, prologue: Prologue, axis: int = 1
    ) -> Slot:
        channels = x._replace(shape=shape, channel_axis=axis).extents[3]
        return builder.node(
            "quantize",
            [x],
            shape,
            self.encoding.dtype,
            axis,
            channels_last=prologue.channels_last,
            pads=prologue.pads,
            multiplier=np.broadcast_to(prologue.multiplier, channels),
            addend=np.broadcast_to(prologue.addend, channels),
            scale=self.encoding.scale,
            zero=self.encoding.zero_point,
        )


@dataclass(frozen=True, eq=False)
class Dequantize(Op):
    """clip(float32(x - zero) * scale + addend, low, high), of codes or of sums.

    `scale` and `addend` hold one value, or one for each index along `axis`, which is 1 or -1.
    """

    zero: int
    scale: np.ndarray
    addend: np.ndarray
    axis: int = 1
    low: float = -np.inf
    high: float = np.inf
    any_channel_axis = True

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        along = (-1, *[1] * (x.ndim - 2 if self.axis == 1 else 0))
        centred = (x.astype(np.int32) - self.zero).astype(np.float32)
        real = centred * self.scale.reshape(along) + self.addend.reshape(along)
        return real.clip(np.float32(self.low), np.float32(self.high)).reshape(x.shape)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        if self.axis == -1 or (x.channel_axis != 1 and self.scale.size == self.addend.size == 1):
            rows = builder.move(lambda a: a.reshape(-1, a.shape[-1]), x)
        else:
            rows = builder.with_channel_axis(x, 1)
        output = builder.node(
            "dequantize",
            [rows],
            rows.shape,
            np.float32,
            zero=self.zero,
            scale=np.broadcast_to(self.scale, rows.extents[3]),
            addend=np.broadcast_to(self.addend, rows.extents[3]),
            bounds=np.array([self.low, self.high], np.float32),
        )
        return output._replace(shape=x.shape)
