"""What `quantize` and `convert` do to a model between the plan and each file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ...datasets.inputs import Shape
from ...runtime import ModelError
from ..formats import format_of
from ..formats.common.metadata import PREPROCESSING_KEY, TARGET_KEY, stored_form
from ..formats.common.model_api import states_scaling
from ..inputs.feeding import plan_feeding
from ..inputs.preprocessing import DataOptions
from ..output.saving import contents_for, pin_shapes, stored_normalisation, target_for
from ..passes import simplify
from ..scheme.calibration import Settings
from ..scheme.integer_io import IO_TYPES, with_integer_io
from ..scheme.profiles import DEFAULT_TARGET, PROFILES, Profile
from ..scheme.quantizer import sketch

InputSizes = Mapping[str, Shape | None]


def check_io(io: str, outputs: Sequence[Path]) -> None:
    if io not in IO_TYPES:
        raise ValueError(f"io is {io!r}. Use one of {', '.join(IO_TYPES)}.")
    if io != "float" and outputs and all(map(_has_both_entry_points, outputs)):
        raise ModelError(
            f"--io does not apply to {outputs[0]}, which always has both a float and an int8 entry "
            "point. Leave it out."
        )


def _has_both_entry_points(path: Path) -> bool:
    return path.suffix.lower() == ".c"


@dataclass(frozen=True)
class Export:
    """The files that share one plan. `sizes` fill in what the model leaves open, for the targets
    that need fixed ones."""

    io: str
    profile: Profile = PROFILES[DEFAULT_TARGET]
    paths: Sequence[Path] = ()
    target: str | None = None  # if one was asked for, and loads such files
    sizes: InputSizes = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)

    def finished(self, model: ir.Model) -> tuple[ir.Model, list[str]]:
        """With the inputs and outputs that were asked for, and warnings where it cannot be."""
        model.metadata_props.update(self.metadata)
        if self.target:
            model.metadata_props[TARGET_KEY] = self.target
        if self.io == "float":
            return model, []
        _store_stated_preprocessing(model)
        return with_integer_io(model, np.dtype(self.io), stored_normalisation(model))

    def for_file(self, model: ir.Model, path: Path) -> ir.Model:
        own = PROFILES[target_for(path, self.target)]
        is_fixed = self.profile.joined(own).fixed_shapes or format_of(path, "write").fixed_shapes
        return pin_shapes(model, self.sizes) if is_fixed else model

    def check(self, model: ir.Model, settings: Settings, own: str) -> None:
        """Finds what a target cannot hold now, not after calibration. `own` is the extension
        that the float model was read from."""
        if settings.activations == "16" and not self.profile.allows_16_bits:
            is_c = self.profile.only_8_bits
            raise ModelError(
                f"{'the C export' if is_c else 'this target'} has no 16-bit kernels.\n"
                "Leave --activations 16 out, or "
                + ("write another format." if is_c else "choose another --target.")
            )
        formats = {path.suffix.lower(): path for path in self.paths}
        if self.profile.integer_ends:
            model = self.finished(sketch(model, replace(settings, profile=self.profile)))[0]
        else:
            formats.pop(own.lower(), None)
            model = simplify(model) if formats else model
        for path in formats.values():
            contents_for(self.for_file(model, path), path)


def _store_stated_preprocessing(model: ir.Model) -> None:
    """Other tools' metadata is made to fit an integer input from what is stored."""
    metadata = model.metadata_props
    if PREPROCESSING_KEY not in metadata and states_scaling(metadata):
        _, choice = plan_feeding(model, DataOptions(), threads=1)
        metadata.update({PREPROCESSING_KEY: stored_form(choice.preprocessing)} if choice else {})


def exports_for(target: str | None, outputs: Sequence[Path], io: str) -> list[Export]:
    """`target` holds for the outputs that it can load, and the others are planned for their
    format's own runtime. If it can load none, each gets its demands on top of its own."""
    check_io(io, outputs)
    if target not in (None, *PROFILES):
        raise ValueError(f"target is {target!r}. Use one of {', '.join(PROFILES)}.")
    wanted = PROFILES[target or DEFAULT_TARGET]
    if not outputs:
        return [Export(io, _with_io(wanted, io, target), target=target)]
    is_loaded = not target or any(path.suffix.lower() in wanted.loads for path in outputs)
    paths_for: dict[tuple[str, Profile], list[Path]] = {}
    for path in outputs:
        own, ends = (
            PROFILES[target_for(path, target)],
            "float" if _has_both_entry_points(path) else io,
        )
        profile = _with_io(own if is_loaded else own.joined(wanted), ends, target)
        paths_for.setdefault((ends, profile), []).append(path)
    return [
        Export(*key, paths, target if any(target_for(p, target) == target for p in paths) else None)
        for key, paths in paths_for.items()
    ]


def _with_io(profile: Profile, io: str, target: str | None) -> Profile:
    profile = profile if io == "float" else profile.with_integer_io()
    if profile.only_layer_inputs and profile.integer_ends:
        raise ModelError(
            f"--target {target} keeps a model's inputs and outputs in float.\n"
            "Write an .onnx file, and leave --io out."
        )
    return profile
