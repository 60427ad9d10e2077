"""What `quantize` and `convert` do to a model between the plan and each file."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ...datasets.inputs import Shape
from ...runtime import ModelError
from ..output.saving import contents_for, pin_shapes, profile_for, stored_normalisation
from ..passes import simplify
from ..scheme.calibration import Settings
from ..scheme.integer_io import IO_TYPES, with_integer_io
from ..scheme.profiles import DEFAULT_TARGET, PROFILES, Profile
from ..scheme.quantizer import sketch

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


def profile_of(target: str | None, outputs: Sequence[Path], io: str) -> Profile:
    """That of `target`, or else one that serves the formats of all the outputs."""
    if target not in (None, *PROFILES):
        raise ValueError(f"target is {target!r}. Use one of {', '.join(PROFILES)}.")
    profiles = [PROFILES[target]] if target else list(map(profile_for, outputs))
    profile = functools.reduce(Profile.joined, profiles or [PROFILES[DEFAULT_TARGET]])
    return profile if io == "float" else profile.with_integer_io()


@dataclass(frozen=True)
class Export:
    """`sizes` fill in what the model leaves open, for the formats that need fixed ones."""

    io: str
    sizes: InputSizes
    metadata: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None

    def finished(self, model: ir.Model) -> tuple[ir.Model, list[str]]:
        """With the inputs and outputs that were asked for, and warnings where it cannot be."""
        model.metadata_props.update(self.metadata)
        if self.io == "float":
            return model, []
        return with_integer_io(model, np.dtype(self.io), stored_normalisation(model))

    def for_file(self, model: ir.Model, path: Path) -> ir.Model:
        profiles = (profile_of(target, [path], self.io) for target in (self.target, None))
        is_fixed = any(profile.fixed_shapes for profile in profiles)
        return pin_shapes(model, self.sizes) if is_fixed else model

    def check(self, model: ir.Model, outputs: Sequence[Path], settings: Settings, own: str) -> None:
        """Finds what a format cannot hold now, not after calibration. `own` is the extension
        that the float model was read from."""
        formats = {path.suffix.lower(): path for path in outputs}
        if settings.profile.integer_ends or profile_of(None, outputs, self.io).integer_ends:
            model = self.finished(sketch(model, settings))[0]
        else:
            formats.pop(own.lower(), None)
            model = simplify(model) if formats else model
        for path in formats.values():
            contents_for(self.for_file(model, path), path)
