"""What each target demands of a quantized model, one row each. Imports nothing heavy."""

from dataclasses import dataclass, field, fields, replace
from typing import Self

from ..common.operator_sets import ETHOS_U, LITERT, MICRO, OperatorSet


@dataclass(frozen=True)
class Profile:
    """Each field is a demand."""

    activation_type: str = "uint8"  # in the graph; a format whose kernels take int8 shifts it
    pair_rule: bool = True  # see pair_rule.py
    symmetric: bool = False  # every activation has a zero point of 0
    only_layer_inputs: bool = False  # nothing else is rounded, and biases are float
    plain_input: bool = False  # one scale and zero point, with no arithmetic ahead of them
    integer_ends: bool = False  # every layer is rounded, and so is a tail that can be
    no_sums: bool = False  # even in another tool's file, no layer may give its int32 sums
    natural_encodings: bool = False  # for every Sigmoid and Tanh, not only those of the tail
    fixed_shapes: bool = False
    one_integer_part: bool = False  # no float operator between two integer layers
    rounds_inner: bool = False  # even the tensors inside attention and around a GELU
    # These four change only how a plan is spelled: see respelling.py and hastening.py.
    fuses_eagerly: bool = field(default=False, compare=False)
    slow_in_float: bool = field(default=False, compare=False)
    even_widths: bool = field(default=False, compare=False)
    dense_transposes: bool = field(default=False, compare=False)
    # These two hold for a model with no stream. One that has a stream mixes widths anyway.
    one_width: bool = False  # activations all have 8 bits, or all 16 with a zero point of 0
    only_8_bits: bool = False
    per_tensor_dense: bool = False  # one scale for all the weights of a Gemm or MatMul
    costly_gates: bool = False  # factors cross them only where the loss is high without
    requantization_limit: float | None = None  # see requantizing.py
    operator_set: OperatorSet | None = None  # for the TFLite writer
    loads: tuple[str, ...] = field(default=(".onnx",), compare=False)  # its runtime's formats

    def joined(self, other: Self) -> Self:
        """With each demand that `other` makes on a plan."""
        made = ((f.name, getattr(other, f.name), f.default) for f in fields(self) if f.compare)
        return replace(
            self,
            **{name: own for name, own, usual in made if own is True or own not in (False, usual)},
        )

    @property
    def zero_code(self) -> int | None:
        """The uint8 code that must stand for zero in a plan, if any must."""
        return 128 if self.symmetric else None

    @property
    def allows_16_bits(self) -> bool:
        """Whether every activation may have them."""
        return not (self.only_8_bits or self.symmetric)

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
    "onnxruntime": Profile(fuses_eagerly=True, slow_in_float=True),
    "openvino": Profile(dense_transposes=True, loads=(".xml", ".onnx")),
    "litert": _TFLITE,
    "tflite-micro": _MICRO,
    "ethos-u": replace(_MICRO, operator_set=ETHOS_U),
    "qnn": Profile(
        fixed_shapes=True,
        integer_ends=True,
        rounds_inner=True,
        fuses_eagerly=True,
        even_widths=True,
    ),
    "tensorrt": Profile("int8", symmetric=True, only_layer_inputs=True),
    "c": Profile(
        integer_ends=True, fixed_shapes=True, one_integer_part=True, only_8_bits=True, loads=(".c",)
    ),
    "eightfold": Profile(loads=(".onnx", ".xml", ".e8")),
}
