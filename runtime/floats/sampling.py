"""Float operators that read between the elements of their input."""

import functools
import itertools

import numpy as np

from ..ops.resize import NEAREST, Sampling, neighbours
from .elementwise import clip
from .moves import padded
from .operands import FloatCall, FloatRule
from .strided import INDEX, Strided, apply, cast, floats, take


def _resize(call: FloatCall) -> Strided:
    coordinates = call.get("coordinate_transformation_mode", "half_pixel")
    call.require(not call.get("antialias"), "antialias")
    call.require(coordinates != "tf_crop_and_resize", coordinates)
    policy, axes = call.get("keep_aspect_ratio_policy", "stretch"), tuple(call.get("axes", ()))
    sampling = Sampling(call.numbers(2), call.numbers(3), axes, coordinates, policy)
    x, mode = call[0], call.get("mode", "nearest")
    for axis, places in reversed(list(enumerate(sampling.places(x.shape, mode != "cubic")))):
        if np.array_equal(places, np.arange(x.shape[axis])):
            continue
        along = (-1, *[1] * (x.ndim - 1 - axis))
        if mode == "nearest":
            x = take(x, NEAREST[call.get("nearest_mode", "round_prefer_floor")](places), axis)
        elif mode == "linear":
            pairs, weights = neighbours(places, x.shape[axis])
            x = apply(
                "blend", *(take(floats(x), side, axis) for side in pairs.T), weights.reshape(along)
            )
        else:
            taps = _cubic_taps(call, places, x.shape[axis])
            terms = [take(floats(x), at, axis) * weights.reshape(along) for at, weights in taps]
            x = functools.reduce(Strided.__add__, terms)
    return x


def _cubic_taps(
    call: FloatCall, places: np.ndarray, size: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Keys' kernel."""
    a, at = call.get("cubic_coeff_a", -0.75), np.floor(places) + np.arange(-1, 3)[:, None]
    d = np.abs(places - at)
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    if call.get("exclude_outside"):
        weights *= (at >= 0) & (at < size)
        weights /= weights.sum(0)
    return list(zip(at.clip(0, size - 1), weights, strict=True))


def _grid_sample(call: FloatCall) -> Strided:
    """The image gets a border of zeros, onto which every place outside it is moved."""
    x, grid, outside = call.x, floats(call[1]), call.get("padding_mode", "zeros")
    is_linear = call.get("mode", "linear") in ("linear", "bilinear")
    call.require(is_linear and outside != "reflection", "another mode than linear, or reflection")
    images, channels, height, width = x.shape
    taps = []
    for which, size in enumerate((width, height)):
        place, corners = (
            grid.cut(-1, which, which + 1).reshape(images, 1, -1),
            call.get("align_corners", 0),
        )
        place = place * ((size - corners) / 2) + (size - 1) / 2
        place = clip(place, *((-1, size) if outside == "zeros" else (0, size - 1)))
        first = apply("floor", place)
        index, share = cast(first, INDEX) + 1, place - first
        taps.append([(index, 1 - share), (index + 1, share)])
    planes = padded(padded(x, 2, 1, 2, 0), 3, 1, 2, 0).reshape(images, channels, -1)
    terms = []
    for (column, across), (row, down) in itertools.product(*taps):
        at = (row * (width + 3) + column).broadcast_to((images, channels, row.shape[2]))
        terms.append(take(planes, at, 2, by_element=True) * (across * down))
    return functools.reduce(Strided.__add__, terms).reshape(images, channels, *grid.shape[1:3])


RULES: dict[str, FloatRule] = {"Resize": _resize, "GridSample": _grid_sample}
