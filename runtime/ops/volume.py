"""Convolutions and pools with three spatial axes, as ones with two on a batch of planes."""

from dataclasses import dataclass, fields, replace

import numpy as np

from ..graph.shapes import require_fit
from ..graph.windows import Span, Window
from ..native_graph import NativeBuilder, Shape, Slot
from ..program import Op
from .conv import Conv, Linear


@dataclass(frozen=True, eq=False)
class VolumeConv(Linear):
    """A 2-D convolution, with an image for each output plane that holds the planes that it reads.

    They lie side by side in its channels, which keeps a 3x3 kernel fit for Winograd. With groups
    their rows take turns instead, which keeps a depthwise layer depthwise.
    """

    window: Window
    groups: int

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        spans = self._spans(x)
        if x[1] != self.weights.shape[1] * self.groups:
            raise ValueError(f"it needs {self.weights.shape[1] * self.groups} channels")
        depth, rows, _ = spans
        require_fit((*x[:2], depth.outputs, depth.kernel, *x[3:]), "its gathered input")
        require_fit((*self.weights.shape, rows.dilation), "its spread weights")
        return (x[0], len(self.weights), *(span.outputs for span in spans))

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        return _as_volumes(
            self._planar(x.shape).reference(self._gather(x, self.input_zero)), len(x)
        )

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        images = builder.move(lambda a: self._gather(a, -1), x, fill=self.input_zero)
        planes = self._planar(x.shape).build(builder, images)
        return builder.move(lambda a: _as_volumes(a, x.shape[0]), planes)

    def _spans(self, shape: Shape) -> list[Span]:
        _require_volume(shape)
        return [self.window.span(axis, size) for axis, size in enumerate(shape[2:])]

    def _gather(self, x: np.ndarray, fill: int) -> np.ndarray:
        depth = self._spans(x.shape)[0]
        starts = np.arange(depth.outputs) * depth.stride - depth.before
        planes = starts[:, None] + np.arange(depth.kernel) * depth.dilation
        taps = np.moveaxis(x, 1, -1).take(planes, axis=1, mode="clip")
        taps[:, (planes < 0) | (planes >= x.shape[2])] = fill
        taps = np.moveaxis(taps, 2, 4 if self.groups == 1 else 3)
        rows = x.shape[3] * (1 if self.groups == 1 else depth.kernel)
        return np.moveaxis(taps.reshape(len(x) * depth.outputs, rows, x.shape[4], -1), -1, 1)

    def _planar(self, shape: Shape) -> Conv:
        depth, rows, columns = self._spans(shape)
        filters, channels, taps = *self.weights.shape[:2], depth.kernel
        if self.groups == 1:
            weights = self.weights.swapaxes(1, 2).reshape(filters, -1, rows.kernel, columns.kernel)
        else:
            reach = self.window.reaches[1]
            weights = np.zeros((filters, channels, reach, taps, columns.kernel), self.weights.dtype)
            weights[:, :, :: rows.dilation] = self.weights.swapaxes(2, 3)
            weights = weights.reshape(filters, channels, -1, columns.kernel)
            before, after = rows.before * taps, rows.after * taps
            rows = Span(reach * taps, rows.stride * taps, 1, before, after, rows.outputs)
        kernel, strides, dilations, starts, ends, _ = zip(rows, columns, strict=True)
        window = Window(kernel, strides, dilations, starts, ends)
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return Conv(**own | {"weights": weights, "window": window})


@dataclass(frozen=True, eq=False)
class VolumePool(Op):
    """Pools each plane with `planes`, then across the planes with `depth`."""

    planes: Op
    depth: Op

    def shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        _require_volume(x)
        _, _, height, width = self.planes.shape((*x[:2], *x[3:]))
        return (*self.depth.shape((*x[:3], height * width))[:3], height, width)

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        (x,) = arrays
        pooled = self.planes.reference(_as_planes(x))
        return self.depth.reference(_as_rows(pooled, len(x))).reshape(self.shape(x.shape))

    def build(self, builder: NativeBuilder, *slots: Slot) -> Slot:
        (x,) = slots
        pooled = self.planes.build(builder, builder.move(_as_planes, x))
        y = self.depth.build(builder, builder.move(lambda a: _as_rows(a, x.shape[0]), pooled))
        return builder.move(lambda a: a.reshape(self.shape(x.shape)), y)


def split_window(window: Window) -> tuple[Window, Window]:
    """The windows of a VolumePool's `planes` and `depth`."""
    single = {"kernel": 1, "strides": 1, "dilations": 1, "before": 0, "after": 0}
    planes = {key: getattr(window, key)[1:] for key in single}
    depth = {key: (getattr(window, key)[0], across) for key, across in single.items()}
    return replace(window, **planes), replace(window, **depth)


def _require_volume(shape: Shape) -> None:
    if len(shape) != 5:
        raise ValueError("it needs 5 axes")


def _as_planes(x: np.ndarray) -> np.ndarray:
    return x.swapaxes(1, 2).reshape(-1, x.shape[1], *x.shape[3:])


def _as_volumes(planes: np.ndarray, count: int) -> np.ndarray:
    return planes.reshape(count, -1, *planes.shape[1:]).swapaxes(1, 2)


def _as_rows(planes: np.ndarray, count: int) -> np.ndarray:
    volumes = _as_volumes(planes, count)
    return volumes.reshape(*volumes.shape[:3], -1)
