"""Looks up the rows of a table of codes."""

from dataclasses import dataclass, field

import numpy as np

from ..native_graph import NativeBuilder, Shape, Slot, last_axis
from ..program import Op, new_serial


@dataclass(frozen=True, eq=False)
class Embed(Op):
    """table[indices]. They have one or two axes, and count from the end if they are negative."""

    table: np.ndarray
    serial: int = field(default_factory=new_serial)

    def index_limits(self) -> dict[str, int]:
        return {self.inputs[0]: len(self.table)}

    def shape(self, *shapes: Shape) -> Shape:
        if len(shapes[0]) not in (1, 2):
            raise ValueError("its indices need one or two axes")
        return (*shapes[0], self.table.shape[1])

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return self.table[arrays[0]]

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        shape, table = self.shape(slots[0].shape), self.table
        axis = last_axis(shape)
        return builder.node(
            "embedding",
            slots,
            shape,
            np.uint8,
            axis,
            table=table,
            rows=len(table),
            serial=self.serial,
        )
