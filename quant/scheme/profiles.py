"""What each target demands of a quantized model, one row each. Imports nothing heavy."""

from dataclasses import dataclass, fields, replace
from typing import Self

from ..operator_sets import ETHOS_U, LITERT, MICRO, OperatorSet


@dataclass(frozen=True)
class Profile:
    """Each flag is a demand, so the profile for several targets sets every flag that one sets."""

    activation_type: str = "uint8"  # in the graph; a format whose kernels take int8 shifts it
    pair_rule: bool = True  # see pair_rule.py
    plain_input: bool = False  # one scale and zero point, with no arithmetic ahead of them
    integer_ends: bool = False  # every layer is rounded, and so is a tail that can be
    no_sums: bool = False  # even in another tool's file, no layer may give its int32 sums
    natural_encodings: bool = False  # for every Sigmoid and Tanh, not only those of the tail
    fixed_shapes: bool = False
    one_integer_part: bool = False  # no float operator between two integer layers
    rounds_inner: bool = False  # even the tensors inside attention and around a GELU
    # These two hold for a model with no stream. One that has a stream mixes widths anyway.
    one_width: bool = False  # activations all have 8 bits, or all 16 with a zero point of 0
    only_8_bits: bool = False
    per_tensor_dense: bool = False  # one scale for all the weights of a Gemm or MatMul
    costly_gates: bool = False  # factors cross them only where the loss is high without
    requantization_limit: float | None = None  # see requantizing.py
    operator_set: OperatorSet | None = None  # for the TFLite writer
    loads: tuple[str, ...] = (".onnx",)  # the formats that its runtime takes

    def joined(self, other: Self) -> Self:
        flags = (field.name for field in fields(self) if getattr(other, field.name) is True)
        return replace(self, **dict.fromkeys(flags, True))

    def with_integer_io(self) -> Self:
        return replace(self, plain_input=True, integer_ends=True, no_sums=True)


DEFAULT_TARGET = "onnxruntime"
_TFLITE = Profile(
    natural_encodings=True,
    fixed_shapes=True,
    rounds_inner=True,
    one_width=True,
    requantization_limit=256,
    operator_set=LITERT,
    loads=(".tflite",),
).with_integer_io()
_MICRO = replace(
    _TFLITE, pair_rule=False, per_tensor_dense=True, costly_gates=True, operator_set=MICRO
)
PROFILES = {
    "onnxruntime": Profile(),
    "openvino": Profile(loads=(".xml", ".onnx")),
    "litert": _TFLITE,
    "tflite-micro": _MICRO,
    "ethos-u": replace(_MICRO, operator_set=ETHOS_U),
    "qnn": Profile(fixed_shapes=True, integer_ends=True),
    "tensorrt": Profile(),
    "c": Profile(
        integer_ends=True, fixed_shapes=True, one_integer_part=True, only_8_bits=True, loads=(".c",)
    ),
    "eightfold": Profile(loads=(".onnx", ".xml")),
}
