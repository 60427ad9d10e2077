"""Layer, RMS, group and instance normalisation."""

from dataclasses import dataclass

import numpy as np

from ..arithmetic import Rounding, fused_multiply_add
from ..graph.norms import Norm
from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Op


@dataclass(frozen=True, eq=False)
class Normalise(Op):
    """rounding(fma((x - centre) / spread, gain, shift)), from the codes' exact moments.

    `norm` is in steps: its epsilon in the input's, and its gain and shift in the output's.
    """

    norm: Norm
    zero: int
    rounding: Rounding
    any_channel_axis = True

    def shape(self, *shapes: Shape) -> Shape:
        (x,), wanted = shapes, self.norm.gain.shape
        if (x[1:2] if self.norm.groups else x[-len(wanted) :]) != wanted:
            raise ValueError(f"it needs {' x '.join(map(str, wanted))} channels")
        return x

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,), norm = arrays, self.norm
        lines = norm.lines(x)
        centred, share = lines.astype(np.int64) - self.zero, 1 / lines.shape[1]
        mean = centred.sum(1, keepdims=True) * share * norm.centres
        variance = (np.square(centred).sum(1, keepdims=True) * share - mean * mean).clip(min=0)
        inverse = 1 / np.sqrt(variance.astype(np.float32) + np.float32(norm.epsilon))
        standard = (lines - (mean + self.zero).astype(np.float32)) * inverse
        gain, shift = norm.affine(x.ndim)
        return self.rounding.apply(fused_multiply_add(standard.reshape(x.shape), gain, shift))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        if self.norm.groups or self.norm.gain.ndim == 1:
            return builder.along(1 if self.norm.groups else -1, self._node, x)
        lines = self._node(builder, builder.move(self.norm.lines, x))
        return builder.move(lambda a: a.reshape(x.shape), lines, channel_axis=None)

    def _node(self, builder: NativeBuilder, x: Slot) -> Slot:
        norm = self.norm
        return builder.node(
            "norm",
            [x],
            x.shape,
            self.rounding.dtype,
            groups=norm.groups,
            centres=int(norm.centres),
            epsilon=norm.epsilon,
            gain=norm.gain,
            shift=norm.shift,
            zero=self.zero,
            rounding=self.rounding.native_fields(),
        )
