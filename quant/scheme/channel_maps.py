"""How each written layer's channels relate to the float model's, as kept in a file's metadata.

Equalisation, centring and feeding whole pixels change channels. From the weights alone, a report
could not tell that from damage.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...runtime import ModelError
from ...runtime.errors import MALFORMED
from ...runtime.graph.channels import channel_count
from ...runtime.graph.nodes import name_of
from .centring import CENTRES_KEY
from .partition import Partition
from .pixels import PIXELS_KEY
from .placement import shift_of
from .plan import Plan
from .range_cost import STEPS_PER_OCTAVE

MAPS_KEY = "eightfold.channel_maps"
_MOST_BYTES = 2**26


@dataclass(frozen=True)
class ChannelMap:
    """float input = reads * stored input + offset, and float output = writes * stored output.

    Each is per channel, or None for no change. A layer has an offset if it reads pixels, which
    are exact, or a tensor that was centred.
    """

    reads: np.ndarray | None = None
    offset: np.ndarray | None = None
    writes: np.ndarray | None = None
    reads_pixels: bool = False


def stored_maps(parts: Partition, plan: Plan) -> dict[str, str]:
    """The metadata for a plan's factors, which is empty if nothing was rescaled."""
    layers, factors = {}, plan.factors
    for layer in parts.layers:
        ends = {"reads": layer.inputs[0], "writes": parts.result_of(layer)}
        entry: dict[str, Any] = {
            end: np.rint(np.log2(factors[value]) * STEPS_PER_OCTAVE).astype(int).tolist()
            for end, value in ends.items()
            if value in factors
        }
        if PIXELS_KEY in layer.meta:
            entry["pixels"] = [np.float32(part).tolist() for part in layer.meta[PIXELS_KEY]]
        if (centres := _centres(layer, parts, plan)) is not None:  # three digits are enough
            entry["centres"] = [float(f"{centre:.3g}") for centre in centres]
        if entry:
            layers[name_of(layer)] = entry
    stored = {"steps_per_octave": STEPS_PER_OCTAVE, "layers": layers}
    text = json.dumps(stored, separators=(",", ":"))
    return {MAPS_KEY: base64.b64encode(zlib.compress(text.encode(), 9)).decode()} if layers else {}


def _centres(layer: ir.Node, parts: Partition, plan: Plan) -> np.ndarray | None:
    source, centres = layer.inputs[0], layer.meta.get(CENTRES_KEY)
    assert source is not None
    if not (shift := shift_of(plan.encodings[parts.owner_of[source]], parts)):
        return centres
    factors = plan.factors.get(source, np.ones(channel_count(source) or 1))
    return (0 if centres is None else centres) - shift * factors


def read_maps(metadata: Mapping[str, str]) -> dict[str, ChannelMap]:
    """By layer name. Other tools' files have none."""
    if MAPS_KEY not in metadata:
        return {}
    try:
        packed = base64.b64decode(metadata[MAPS_KEY])
        stored = json.loads(zlib.decompressobj().decompress(packed, _MOST_BYTES))
        steps = float(stored["steps_per_octave"])
        with np.errstate(all="raise"):
            return {name: _map_of(entry, steps) for name, entry in stored["layers"].items()}
    except (*MALFORMED, zlib.error) as error:
        raise ModelError(
            f"the model's metadata '{MAPS_KEY}' is damaged. Quantize it again."
        ) from error


def _map_of(entry: Mapping[str, Any], steps_per_octave: float) -> ChannelMap:
    ends = {end: np.array(entry[end], np.float32) for end in ("reads", "writes") if end in entry}
    factors = {end: np.exp2(steps.ravel() / steps_per_octave) for end, steps in ends.items()}
    if "pixels" not in entry:
        centres = np.array(entry["centres"], np.float32).ravel() if "centres" in entry else None
        return ChannelMap(factors.get("reads"), centres, factors.get("writes"))
    level, offset = np.array(entry["pixels"], np.float32).reshape(2, -1)
    return ChannelMap(level, offset, factors.get("writes"), reads_pixels=True)
