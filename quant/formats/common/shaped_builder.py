"""Builds a graph whose every value has its type and shape, for formats that we translate."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from ....runtime import ModelError
from ....runtime.graph.building import Builder
from ....runtime.graph.encoding import Encoding
from ....runtime.graph.nodes import constant_of
from ....runtime.graph.qdq import WIDE_OPSET, is_wide
from .inference import infer_outputs
from .limits import check_made

# What reading a field that is missing, out of range or of the wrong kind raises.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Turns any fault in translating one part of a file into a ModelError that names the part."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{subject}: {error}") from error
    except _MALFORMED as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{subject} is malformed ({detail}). Export the model again.") from error


def sizes(value: ir.Value) -> list[int]:
    """The shape of `value`, with -1 for a size that is known only at run time."""
    if value.shape is None:
        raise ModelError(f"the rank of '{value.name}' is unknown. Export it with fixed shapes.")
    return [dim if isinstance(dim, int) else -1 for dim in value.shape]


class BoundedBuilder(Builder):
    """Limits the bytes of its constants, since many layers may each copy the `stored` weights."""

    def __init__(self, graph: ir.Graph, reserved: Iterable[str] = (), stored: int = 0) -> None:
        super().__init__(graph, reserved)
        self._stored, self._made = stored, 0

    def allow(self, encoding: Encoding) -> None:
        """Ahead of a Q or a DQ. No operator that a reader makes changes its meaning on the way."""
        if is_wide(encoding):
            self.graph.opset_imports[""] = WIDE_OPSET

    def check_room(self, size: int) -> None:
        check_made(self._made + size, "what it makes of its constants", self._stored)

    def constant(
        self, array: ArrayLike, name: str = "const", dtype: DTypeLike | None = None
    ) -> ir.Value:
        size = np.asarray(array).nbytes
        self.check_room(size)
        self._made += size
        return super().constant(array, name, dtype)


class ShapedBuilder(BoundedBuilder):
    """Infers the outputs of each node as it is added, which also checks the node."""

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        name: str = "",
        outputs: int = 1,
        domain: str = "",
        **attributes: Any,
    ) -> ir.Node:
        for key, value in attributes.items():
            if isinstance(value, list) and not value:
                raise ValueError(f"its {key} are missing")
        node = super().node(op_type, inputs, name, outputs, domain, **attributes)
        if not domain:
            infer_outputs(node)
        return node

    def ints(self, values: ArrayLike, name: str = "ints") -> ir.Value:
        return self.constant(values, name, np.int64)

    def like(self, value: ir.Value, number: float) -> ir.Value:
        """A scalar constant of `value`'s type."""
        assert value.dtype is not None
        return self.constant(number, "scalar", value.dtype.numpy())

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if (array := constant_of(value)) is not None and value.dtype != dtype:
            return self.constant(array.astype(dtype.numpy()), value.name or "const")
        return value if value.dtype == dtype else self.op("Cast", value, to=int(dtype))

    def reshape(self, value: ir.Value, shape: Sequence[int], name: str = "") -> ir.Value:
        target = self.ints(shape, "shape")
        return self.op("Reshape", value, target, name=name, allowzero=1 if 0 in shape else None)

    def transpose(self, value: ir.Value, perm: Sequence[int], name: str = "") -> ir.Value:
        if sorted(perm) != list(range(len(sizes(value)))):
            raise ValueError(f"'{value.name}' has shape {value.shape}, not the axes {list(perm)}")
        if list(perm) == sorted(perm):
            return value
        return self.op("Transpose", value, name=name, perm=list(perm))
