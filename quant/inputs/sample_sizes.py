"""Holds a model with open sizes to the limit on a tensor, once a sample fills them in."""

import math

import onnx_ir as ir

from ...datasets import DataError, Sample
from ...runtime.graph.shapes import shape_of, with_fresh_shapes
from ..formats.common import limits
from ..formats.common.inference import item_bytes

_GROWTH = 1.1  # so that samples in order of length do not each cost an inference


class SizeCheck:
    """Looks at the first sample, and at each that is clearly larger than those before."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._checked_bytes = model, 0
        self._is_open = any(None in (shape_of(value) or (None,)) for value in model.graph.inputs)

    def __call__(self, sample: Sample) -> None:
        if not self._is_open or sample.input_bytes <= _GROWTH * self._checked_bytes:
            return
        self.check_shapes(sample.name, {name: a.shape for name, a in sample.inputs.items()})
        self._checked_bytes = sample.input_bytes

    def check_shapes(self, subject: str, shapes: dict[str, tuple[int, ...]]) -> None:
        for node in with_fresh_shapes(self._model, shapes).graph:
            for value in node.outputs:
                size = math.prod(n or 1 for n in shape_of(value) or ()) * item_bytes(value)
                if size > limits.MAX_TENSOR_BYTES:
                    raise DataError(
                        f"{subject} is too large: with it, tensor '{value.name}' takes "
                        f"{math.ceil(size):,} bytes, over the limit of "
                        f"{limits.MAX_TENSOR_BYTES:,}. Use smaller inputs."
                    )
