"""Calls of the kernels that take codes of either width: those of a transformer's stream."""

import math
from typing import Any

import numpy as np

from ....runtime import ModelError
from ....runtime import fixed_tokens as fixed
from ....runtime.fixed_ratios import Line
from ....runtime.ops.mix import Formula
from .calls import NativeCall, pairing_fields, ratio_fields
from .listing import Buffer

_WIDTHS = {"int8": "BYTES", "uint16": "WIDE_CODES", "int32": "SUMS"}
_MOST_NORMALISED = 2**22  # whose squares add up within int64


def _width(buffer: Buffer) -> str:
    return _WIDTHS[buffer.dtype.name]


def _target(step: NativeCall) -> dict[str, Any]:
    rounding = dict(zip(("zero", "low", "high"), step.fields["rounding"], strict=True))
    return {"width": _WIDTHS[np.dtype(step.dtype).name], "rounding": rounding}


def _line(line: Line) -> dict[str, Any]:
    parts = np.broadcast_arrays(np.ravel(line.multipliers), np.ravel(line.offsets))
    varies = bool(np.ptp(parts, axis=1).any())
    multipliers, offsets = (np.array(part if varies else part[:1]) for part in parts)
    return {"multipliers": multipliers, "offsets": offsets, "step": varies, "shift": line.shift}


def mix(step: NativeCall) -> Buffer:
    fields, (a, b) = step.fields, (step.inputs[0], step.inputs[-1])
    if fields["formula"] == Formula.GELU:
        line, gains = fixed.gelu_lines(fields["ratio"], fields["offset"], fields["gain"])
        sizes = {"pixels": math.prod(step.extents[:3]), "channels": step.extents[3]}
        numbers = {"line": _line(line), "gains": _line(gains), "shares": fixed.GELU_SHARES}
        return step.call("gelu", **sizes, **numbers, target=_target(step))
    if fields["formula"] == Formula.BYTES:
        images, height, width, channels = step.extents
        sizes = {"rows": images * height, "width": width, "skipped": step.given[0][2] - width}
        line = _line(fixed.joined_line(fields["ratio"], fields["offset"]))
        numbers = {"channels": channels, "carries": fields["carry"], "line": line}
        return step.call("join_bytes", **sizes, **numbers, target=_target(step))
    numbers = fields["ratio"], fields["offset"], fields["other_ratio"].item()
    line = fixed.mix_line(*numbers, a.dtype == np.int32)
    return step._replace(inputs=[a, b]).call(
        "mix",
        pairing=pairing_fields(step.extents, [step.given[0], step.given[-1]]),
        a_width=_width(a),
        b_width=_width(b),
        a_zero=fields["zero"].item(),
        b_zero=fields["other_zero"].item(),
        b_multiplier=line.other,
        line=_line(line),
        target=_target(step),
    )


def split_bytes(step: NativeCall) -> Buffer:
    sizes = dict(zip(("images", "height", "width", "channels"), step.given[0], strict=True))
    sizes |= {"rows": step.extents[1], "columns": step.extents[2] // 2}
    sizes |= zip(("top", "left"), step.fields["corner"], strict=True)
    return step.call("split_bytes", **sizes, zero=step.fields["zero"].item())


def mean(step: NativeCall) -> Buffer:
    images, height, width, channels = step.given[0]
    sizes = {"images": images, "pixels": height * width, "channels": channels}
    numbers = {"zero": step.fields["input_zero"].item(), **ratio_fields(step.fields["multiplier"])}
    return step.call("mean", **sizes, **numbers, width=_width(step.inputs[0]), target=_target(step))


def norm(step: NativeCall) -> Buffer:
    fields, (images, height, width, channels) = step.fields, step.extents
    groups = fields["groups"].item()
    pixels = height * width if groups else 1
    if pixels * channels // (groups or 1) > _MOST_NORMALISED:
        raise ModelError(
            f"it normalises more than {_MOST_NORMALISED:,} values together. Use a smaller input."
        )
    return step.call(
        "norm",
        images=images * height * width // pixels,
        pixels=pixels,
        channels=channels,
        groups=groups or 1,
        centres=fields["centres"].item(),
        zero=fields["zero"].item(),
        width=_width(step.inputs[0]),
        epsilon=fixed.norm_epsilon(fields["epsilon"].item()),
        line=_line(fixed.norm_line(fields["gain"], fields["shift"])),
        target=_target(step),
    )


def _rows(step: NativeCall, position: int, length: int) -> dict[str, Any]:
    name, fields = ("left", "right", "values")[position], step.fields
    starts = fields[f"{name}_starts"]
    sizes = {"count": len(starts) // (step.extents[0] * fields["heads"].item()), "length": length}
    numbers = {key: fields[f"{name}_{key}"].item() for key in ("zero", "shift")}
    return {"starts": starts, **sizes, **numbers, "width": _width(step.inputs[position])}


def _product_fields(step: NativeCall, ratio: np.ndarray) -> dict[str, Any]:
    left, right = (_rows(step, position, step.fields["depth"].item()) for position in (0, 1))
    step.body.macs += len(left["starts"]) * right["count"] * right["length"]
    sizes = {"images": step.extents[0], "heads": step.fields["heads"].item()}
    return sizes | ratio_fields(ratio) | {"left": left, "right": right, "target": _target(step)}


def product(step: NativeCall) -> Buffer:
    return step.call("product", **_product_fields(step, step.fields["ratio"]))


def attention(step: NativeCall) -> Buffer:
    fields, keys = step.fields, step.fields["keys"].item()
    step.body.macs += math.prod(step.extents) * keys
    masks = {"mask": 0, "mask_starts": 0}
    if fields["mask"].size:
        masks = {"mask": fixed.mask_codes(fields["mask"]), "mask_starts": fields["mask_starts"]}
    return step.call(
        "attention",
        Buffer.of(np.int32, (keys,)),
        scores=_product_fields(step, fields["ratio"] * fixed.PER_OCTAVE),
        values=_rows(step, 2, step.extents[3] // fields["heads"].item()),
        **masks,
        powers=fixed.POWERS,
        line=_line(fixed.attention_line(fields["values_ratio"], fields["offset"])),
    )
