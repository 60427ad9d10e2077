"""An IR file as plain data: what the XML says, with edges resolved and constants loaded."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

Dims = tuple[int | None, ...]  # None is a size that is only known at run time

# The name of the runtime attribute that holds a layer's notes. OpenVINO skips it.
NOTES = "eightfold"

_TYPES = (  # as `element_type` spells it, as `precision` spells it
    (ir.DataType.FLOAT, "f32", "FP32"),
    (ir.DataType.FLOAT16, "f16", "FP16"),
    (ir.DataType.BFLOAT16, "bf16", "BF16"),
    (ir.DataType.DOUBLE, "f64", "FP64"),
    (ir.DataType.INT8, "i8", "I8"),
    (ir.DataType.INT16, "i16", "I16"),
    (ir.DataType.INT32, "i32", "I32"),
    (ir.DataType.INT64, "i64", "I64"),
    (ir.DataType.UINT8, "u8", "U8"),
    (ir.DataType.UINT16, "u16", "U16"),
    (ir.DataType.UINT32, "u32", "U32"),
    (ir.DataType.UINT64, "u64", "U64"),
    (ir.DataType.BOOL, "boolean", "BOOL"),
)
ELEMENT_TYPES = {dtype: element for dtype, element, _ in _TYPES}
PRECISIONS = {dtype: precision for dtype, _, precision in _TYPES}
DTYPES = {spelling: dtype for dtype, *spellings in _TYPES for spelling in spellings}


@dataclass(eq=False)
class Port:
    """One output of a layer."""

    layer: "Layer" = field(repr=False)
    dtype: ir.DataType | None
    dims: Dims = ()  # empty for a scalar, and also for an unknown rank
    names: list[str] = field(default_factory=list)
    layout: str = ""
    readers: int = 0
    shape_readers: int = 0  # those of its readers that ignore its values


@dataclass(eq=False)
class Layer:
    type: str
    opset: int
    name: str
    data: dict[str, str] = field(default_factory=dict)
    inputs: list[Port] = field(default_factory=list, repr=False)
    outputs: list[Port] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # what IR cannot say, for our own reader
    array: np.ndarray | None = None  # of a Const
    output_names: list[str] = field(default_factory=list)  # of a Result

    def __str__(self) -> str:
        return f"layer '{self.name}' ({self.type})"

    @property
    def end(self) -> Port:
        """The tensor of a Parameter or a Result."""
        (port,) = self.outputs if self.type == "Parameter" else self.inputs
        return port

    def text(self, key: str, default: str | None = None) -> str:
        found = self.data.get(key, default)
        if found is None:
            raise ValueError(f"it lacks the attribute '{key}'")
        return found.strip().lower()

    def flag(self, key: str, default: bool = False) -> bool:
        return self.text(key, str(default)) in ("true", "1")

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.text(key, None if default is None else str(default)))

    def number(self, key: str) -> float:
        return float(self.text(key))

    def integers(self, key: str, default: list[int] | None = None) -> list[int]:
        text = self.text(key, None if default is None else "")
        return [int(item) for item in text.replace(",", " ").split()] or default or []

    def dtype(self, key: str, default: str | None = None) -> ir.DataType:
        spelling = self.text(key, default)
        if spelling not in DTYPES:
            raise ValueError(f"its element type '{spelling}' is not supported")
        return DTYPES[spelling]


@dataclass
class Net:
    name: str
    layers: list[Layer]  # Parameters first and Results last, in the model's order; else sorted
    metadata: dict[str, str]
    stored_bytes: int = 0  # of the .bin file that it was read from
