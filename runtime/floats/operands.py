"""What a rule for a float operator is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.nodes import attribute
from .strided import Strided, floats


@dataclass(frozen=True)
class FloatCall:
    node: ir.Node
    operands: Sequence[Strided | None]
    opset: int

    def __getitem__(self, index: int) -> Strided:
        if (found := self.optional(index)) is None:
            raise ValueError(f"its input {index} is missing")
        return found

    def optional(self, index: int) -> Strided | None:
        return self.operands[index] if index < len(self.operands) else None

    @property
    def all(self) -> list[Strided]:
        return [self[index] for index in range(len(self.operands))]

    @property
    def x(self) -> Strided:
        """The first operand, which must be float."""
        return floats(self[0])

    def get(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def numbers(self, index: int, name: str = "") -> tuple:
        """An operand that must be known beforehand, or the attribute that it was in older opsets.
        Empty if it is left out."""
        if (found := self.optional(index)) is None:
            return tuple(self.get(name, ()))
        if found.slot is not None:
            raise ValueError(f"its input {index} depends on the data")
        return tuple(np.ravel(found.array).tolist())

    def require(self, condition: object, form: str) -> None:
        if not condition:
            raise ValueError(f"it has {form}")


# It raises ValueError, or any other of MALFORMED, for a form of the operator that it cannot build.
FloatRule = Callable[[FloatCall], Strided | list[Strided]]
