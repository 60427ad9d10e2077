"""Layer, RMS, group and instance normalisation, read as one thing."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx_ir as ir

from .building import Builder
from .nodes import attribute, has_further_outputs, is_op, name_of, operand
from .qdq import folded_constant
from .shapes import rank_of, size_of

# The opset from which each has the form that is read here.
NORM_OPSETS = {
    "InstanceNormalization": 6,
    "LayerNormalization": 17,
    "GroupNormalization": 21,
    "RMSNormalization": 23,
}
_LONGEST_LINE = 2**15  # whose codes add up within int32


@dataclass(frozen=True, eq=False)
class Norm:
    """gain * (x - mean) / sqrt(variance + epsilon) + shift. Unless it `centres`, the mean is 0.

    With `groups`, the moments are those of each group of channels over a whole image. Without,
    they are over the last axes, which have the shape of `gain`.
    """

    gain: np.ndarray
    shift: np.ndarray
    epsilon: float
    groups: int = 0
    centres: bool = True

    @classmethod
    def of(cls, node: ir.Node | None) -> Self | None:
        """None unless its gain and shift are constants, and the size of its lines is known."""
        if node is None or not is_op(node, *NORM_OPSETS) or has_further_outputs(node):
            return None
        x, gain = node.inputs[0], folded_constant(operand(node, 1))
        shift = folded_constant(node.inputs[2]) if operand(node, 2) else np.zeros((), np.float32)
        epsilon = attribute(node, "epsilon", 1e-5)
        if gain is None or shift is None or gain.dtype != np.float32 or not 0 <= epsilon < np.inf:
            return None
        sizes, groups = gain.shape, 0
        if is_op(node, "GroupNormalization", "InstanceNormalization"):
            groups = attribute(node, "num_groups", gain.size)
            is_per_group = size_of(x, 1) not in (None, gain.size)  # as before opset 21
            if gain.ndim != 1 or groups < 1 or gain.size % groups or is_per_group:
                return None
        else:
            axis, rank = attribute(node, "axis", -1), rank_of(x)
            axes = range(axis, 0) if axis < 0 else range(axis - (rank or 0), 0)
            own = [size_of(x, at) or (gain.shape[at] if -at <= gain.ndim else 1) for at in axes]
            sizes = tuple(own)
            if not 1 < np.prod(sizes) <= _LONGEST_LINE or max(gain.ndim, shift.ndim) > len(sizes):
                return None
        try:
            gain, shift = (np.broadcast_to(part, sizes) for part in (gain, shift))
        except ValueError:  # whether they fit shows only at run time
            return None
        return cls(gain, shift, epsilon, groups, not is_op(node, "RMSNormalization"))

    def lines(self, x: np.ndarray) -> np.ndarray:
        """`x` as rows, each of which has moments of its own."""
        return x.reshape(len(x) * self.groups, -1) if self.groups else x.reshape(-1, self.gain.size)

    def affine(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The gain and the shift, shaped to go with a tensor of this rank."""
        shape = self.gain.shape + (1,) * (rank - 2 if self.groups else 0)
        return self.gain.reshape(shape), self.shift.reshape(shape)

    def followed_by(self, scale: np.ndarray | float, shift: np.ndarray | float = 0) -> Self:
        parts = self.gain * scale, self.shift * scale + shift
        return replace(self, gain=parts[0].astype(np.float32), shift=parts[1].astype(np.float32))

    def store(self, node: ir.Node, builder: Builder) -> None:
        """Makes these the constants of `node`. An RMSNormalization takes no shift."""
        parts = {"gain": self.gain, "shift": self.shift} if self.centres else {"gain": self.gain}
        node.resize_inputs(1 + len(parts))
        for position, (role, array) in enumerate(parts.items(), 1):
            node.replace_input_with(position, builder.constant(array, f"{name_of(node)}.{role}"))
