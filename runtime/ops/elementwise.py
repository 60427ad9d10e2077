"""Operators that treat each element alone."""

from dataclasses import dataclass

import numpy as np

from ..arithmetic import Rounding, fused_multiply_add, unsigned
from ..native_graph import NativeBuilder, Slot
from ..program import Elementwise


@dataclass(frozen=True, eq=False)
class Add(Elementwise):
    """rounding(fma(a, a_ratio, fma(b, b_ratio, offset))), broadcasting.

    `offset` holds all three zero points. `a` is codes with one ratio, or a convolution's sums
    with one ratio per channel, shaped to broadcast against it.
    """

    a_ratio: np.ndarray
    b_ratio: np.float32
    offset: np.float32
    rounding: Rounding

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        a, b = arrays
        codes = np.arange(256, dtype=np.float32)
        b_terms = fused_multiply_add(codes, np.asarray(self.b_ratio), np.asarray(self.offset))
        if a.dtype == np.uint8:
            table = fused_multiply_add(codes[:, None], self.a_ratio, b_terms)
            return self.rounding.apply(table)[a, b]
        steps = fused_multiply_add(a.astype(np.float32), self.a_ratio, b_terms[b])
        return self.rounding.apply(steps)

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        shape = self.shape(*(slot.shape for slot in slots))
        operands = [builder.broadcast_operand(slot, shape) for slot in slots]
        return builder.node(
            "add",
            operands,
            shape,
            np.uint8,
            a_ratio=np.broadcast_to(self.a_ratio.ravel(), operands[0].extents[3]),
            b_ratio=self.b_ratio,
            offset=self.offset,
            rounding=self.rounding.native_fields(),
        )


@dataclass(frozen=True, eq=False)
class Lookup(Elementwise):
    """table[x], with x read as unsigned. The table has an entry of 8 or 16 bits for each code."""

    table: np.ndarray

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self.table[arrays[0].view(unsigned(arrays[0].dtype))]

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        kind, table = "lookup", self.table.view(unsigned(self.table.dtype))
        if table.nbytes > 256:
            kind, table = "wide_lookup", table.astype(np.int32)
        return builder.node(kind, slots, slots[0].shape, self.table.dtype, table=table)
