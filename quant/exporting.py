"""What `quantize` and `convert` do to a model between the plan and each file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from ..datasets.inputs import Shape
from ..runtime import ModelError
from .formats import check_writable
from .formats.boundary_forms import IO_TYPES, pin_shapes, with_integer_io
from .passes import simplify
from .scheme import Settings
from .scheme.quantizer import sketch
from .scheme.targets import targets_of

InputSizes = Mapping[str, Shape | None]


def check_io(io: str, outputs: Sequence[Path]) -> None:
    if io not in IO_TYPES:
        raise ValueError(f"io is {io!r}. Use one of {', '.join(IO_TYPES)}.")
    for path in outputs:
        if io != "float" and path.suffix.lower() == ".c":
            raise ModelError(
                f"--io does not apply to {path}, which always has both a float and an int8 entry "
                "point. Leave it out."
            )


@dataclass(frozen=True)
class Export:
    """`sizes` fill in what the model leaves open, for the formats that need fixed ones."""

    io: str
    sizes: InputSizes
    metadata: Mapping[str, str] = field(default_factory=dict)

    def finished(self, model: ir.Model) -> tuple[ir.Model, list[str]]:
        """With the inputs and outputs that were asked for, and warnings where it cannot be."""
        model.metadata_props.update(self.metadata)
        return (model, []) if self.io == "float" else with_integer_io(model, self.io)

    def for_file(self, model: ir.Model, path: Path) -> ir.Model:
        return pin_shapes(model, self.sizes) if targets_of([path]).fixed_shapes else model

    def check(self, model: ir.Model, outputs: Sequence[Path], settings: Settings, own: str) -> None:
        """Finds what a format cannot hold now, not after calibration. `own` is the extension
        that the float model was read from."""
        formats = {path.suffix.lower(): path for path in outputs}
        if settings.targets.integer_ends:
            model = self.finished(sketch(model, settings))[0]
        else:
            formats.pop(own.lower(), None)
            model = simplify(model) if formats else model
        for path in formats.values():
            check_writable(self.for_file(model, path), path)
