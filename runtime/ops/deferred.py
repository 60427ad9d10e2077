"""An operator whose settings the graph computes from the shapes of its tensors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Op


@dataclass(frozen=True, eq=False)
class Deferred(Op):
    """`make` takes the shapes of all inputs but the first, and gives the operator for the first."""

    make: Callable[..., Op]
    moves: bool  # whether that only rearranges its input

    def shape(self, *shapes: Shape) -> Shape:
        return self.make(*shapes[1:]).shape(shapes[0])

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self.make(*(array.shape for array in arrays[1:])).reference(arrays[0])

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        return self.make(*(slot.shape for slot in slots[1:])).build(builder, slots[0])
