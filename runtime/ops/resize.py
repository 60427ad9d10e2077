"""Nearest and linear resizing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Rounding
from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Op
from .boundary import Dequantize


class Axis(NamedTuple):
    """All float32, as in onnxruntime: which input is nearest can hang on the last bit."""

    size: np.float32
    outputs: np.float32
    scale: np.float32


def _half_pixel(x: np.ndarray, axis: Axis) -> np.ndarray:
    return (x + 0.5) / axis.scale - 0.5


# Where in the input each output lies, by ONNX's coordinate_transformation_mode.
COORDINATES: dict[str, Callable[[np.ndarray, Axis], np.ndarray]] = {
    "half_pixel": _half_pixel,
    "pytorch_half_pixel": lambda x, a: _half_pixel(x, a) * (a.outputs > 1),
    "half_pixel_symmetric": lambda x, a: (
        a.size / 2 * (1 - a.outputs / (a.scale * a.size)) + _half_pixel(x.astype(float), a)
    ).astype(np.float32),
    "asymmetric": lambda x, a: x / a.scale,
    "tf_half_pixel_for_nn": lambda x, a: (x + 0.5) / a.scale,
    "align_corners": lambda x, a: x * (a.size - 1) / max(a.outputs - 1, 1),
}
_TIE = 1e-6  # onnxruntime takes a place this close to a half as one
NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x.astype(np.float64) - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x.astype(np.float64) + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
ASPECT_POLICIES = {"stretch": None, "not_larger": np.min, "not_smaller": np.max}


@dataclass(frozen=True)
class Sampling:
    """ONNX's operands and attributes. Either `scales` or `sizes` is empty."""

    scales: tuple[float, ...]
    sizes: tuple[int, ...]
    axes: tuple[int, ...] | None
    coordinates: str
    aspect_policy: str

    def output_shape(self, shape: Shape) -> Shape:
        return tuple(int(axis.outputs) for axis in self._axes(shape))

    def places(self, shape: Shape, stays_inside: bool = True) -> list[np.ndarray]:
        """For each axis, where in the input each output lies."""
        axes, found = self._axes(shape), []
        is_copy = all(axis.outputs == axis.size for axis in axes)
        for axis in axes:
            x = np.arange(axis.outputs, dtype=np.float32)
            x = x if is_copy or axis.scale == 1 else COORDINATES[self.coordinates](x, axis)
            found.append(x.clip(0, axis.size - 1) if stays_inside else x)
        return found

    def _axes(self, shape: Shape) -> list[Axis]:
        sizes, chosen = np.array(shape, np.float32), list(self.axes or range(len(shape)))
        scales, outputs = np.ones_like(sizes), sizes.copy()
        if len(self.scales or self.sizes) != len(chosen):
            raise ValueError(f"it needs a scale or a size for each of {len(chosen)} axes")
        if self.scales:
            scales[chosen] = self.scales
            outputs = np.floor(sizes * scales)
        else:
            outputs[chosen] = self.sizes
            scales = outputs / sizes
            if choose := ASPECT_POLICIES[self.aspect_policy]:
                scales[chosen] = choose(scales[chosen])
                outputs = np.floor(sizes * scales + 0.5)
        if not ((outputs >= 1) & (outputs < 2**24)).all():
            raise ValueError(f"its output would have the shape {outputs.tolist()}")
        return [Axis(*values) for values in zip(sizes, outputs, scales, strict=True)]


def _moved_axes(places: list[np.ndarray], shape: Shape) -> list[int]:
    pairs = enumerate(zip(places, shape, strict=True))
    return [axis for axis, (x, size) in pairs if not np.array_equal(x, np.arange(size))]


@dataclass(frozen=True, eq=False)
class ResizeNearest(Op):
    sampling: Sampling
    mode: str

    def shape(self, *shapes: Shape) -> Shape:
        return self.sampling.output_shape(*shapes)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return arrays[0][np.ix_(*self._sources(arrays[0].shape))]

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        sources = self._sources(x.shape)
        if len(x.shape) != 4 or min(_moved_axes(sources, x.shape), default=0) < 2:
            return builder.move(self.reference, x)
        shape, (rows, columns) = self.shape(x.shape), sources[2:]
        return builder.node("resize_nearest", slots, shape, x.dtype, rows=rows, columns=columns)

    def _sources(self, shape: Shape) -> list[np.ndarray]:
        return [NEAREST[self.mode](x).astype(np.int64) for x in self.sampling.places(shape)]


@dataclass(frozen=True, eq=False)
class ResizeLinear(Op):
    """Blends `real` of the input as a + (b - a) * weight in float32, the later axis first.

    At most two axes change. With a `rounding`, `real` gives steps of the output's scale. Without,
    the input is an image, and the output is float32, with its channels last if asked.
    """

    sampling: Sampling
    real: Dequantize
    rounding: Rounding | None
    channels_last: bool = False

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        self._plane(x)
        y = self.sampling.output_shape(x)
        return (y[0], *y[2:], y[1]) if self.channels_last else y

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        x = self.real.reference(*arrays)
        for axis, places in reversed(list(enumerate(self.sampling.places(x.shape)))):
            pairs, weights = neighbours(places, x.shape[axis])
            a, b = (x.take(side, axis) for side in pairs.T)
            x = a + (b - a) * weights.reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = np.moveaxis(x, 1, -1) if self.channels_last else x
        return self.rounding.apply(x) if self.rounding else x

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        shape, plane = self.shape(slots[0].shape), self._plane(slots[0].shape)
        places = self.sampling.places(slots[0].shape)
        sizes = [slots[0].shape[axis] for axis in plane]
        others = [size for axis, size in enumerate(slots[0].shape) if axis not in plane]
        ends, images = range(-len(plane), 0), others[0] if len(others) > 1 else 1

        def as_images(a: np.ndarray) -> np.ndarray:
            return np.moveaxis(a, plane, ends).reshape(images, -1, *(1, *sizes)[-2:])

        x = builder.move(as_images, *slots)
        down, across = (np.zeros(1, np.float32), *(places[axis] for axis in plane))[-2:]
        y = self._build_images(builder, x, down, across)
        if self.rounding is None:
            return y._replace(shape=shape)
        resized = [*others, *(shape[axis] for axis in plane)]
        return builder.move(lambda a: np.moveaxis(a.reshape(resized), ends, plane), y)

    def _build_images(
        self, builder: NativeBuilder, x: Slot, down: np.ndarray, across: np.ndarray
    ) -> Slot:
        images, channels, height, width = x.shape
        fields: dict[str, Any] = {}
        fields["rows"], fields["row_weights"] = neighbours(down, height)
        fields["columns"], fields["column_weights"] = neighbours(across, width)
        return builder.node(
            "resize_linear",
            [x],
            (images, channels, len(down), len(across)),
            self.rounding.dtype if self.rounding else np.float32,
            zero=self.real.zero,
            scale=np.broadcast_to(self.real.scale, channels),
            addend=np.broadcast_to(self.real.addend, channels),
            bounds=np.array([self.real.low, self.real.high], np.float32),
            rounding=(self.rounding or Rounding(0)).native_fields(),
            channels_last=self.channels_last,
            **fields,
        )

    def _plane(self, shape: Shape) -> list[int]:
        """The axes to treat as rows and columns: those that change, then the last of the rest."""
        moved = _moved_axes(self.sampling.places(shape), shape)
        if len(moved) > 2 or (self.rounding is None and min(moved, default=2) < 2):
            raise ValueError("it would change its batch or its channels")
        rest = [axis for axis in range(2, len(shape)) if axis not in moved]
        return sorted([*rest, *moved][-2:]) or [len(shape) - 1]


def neighbours(places: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The two inputs around each place, and the weight of the second."""
    first = np.floor(places)
    pairs = np.stack([first, np.minimum(first + 1, size - 1)], axis=1)
    return pairs.astype(np.int64), places - first
