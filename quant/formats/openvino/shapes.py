"""What a translation in either direction needs to know of shapes and sliding windows."""

from dataclasses import dataclass

import onnx_ir as ir

from .net import Dims
from .operators import UntranslatableError


def dims_of(x: ir.Value) -> Dims:
    if x.shape is None:
        raise UntranslatableError(f"the rank of '{x.name}' is unknown")
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def rank_of(x: ir.Value) -> int:
    return len(dims_of(x))


def sizes_of(x: ir.Value, axes: slice = slice(None)) -> list[int]:
    dims = dims_of(x)[axes]
    if None in dims:
        raise UntranslatableError(f"the shape of '{x.name}' is only known at run time")
    return [size for size in dims if size is not None]


def spatial_sizes(x: ir.Value) -> list[int] | None:
    try:
        return sizes_of(x, slice(2, None))
    except UntranslatableError:
        return None


@dataclass
class Window:
    """The geometry of a convolution or a pooling, one entry for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    begin: list[int]
    end: list[int]

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def pad(self, totals: list[int], odd_at_end: bool) -> None:
        smaller = [max(total, 0) // 2 for total in totals]
        larger = [max(total, 0) - half for total, half in zip(totals, smaller, strict=True)]
        self.begin, self.end = (smaller, larger) if odd_at_end else (larger, smaller)

    def pad_to_same(self, x: ir.Value, odd_at_end: bool) -> bool:
        """Sets the pads that give ceil(size / stride) outputs, unless unknown sizes decide them."""
        sizes = spatial_sizes(x)
        if sizes is None and max(self.strides) > 1 and max(self.spans) > 1:
            return False
        axes = zip(sizes or self.strides, self.spans, self.strides, strict=True)
        self.pad([span - (size % stride or stride) for size, span, stride in axes], odd_at_end)
        return True

    def overhangs(self, x: ir.Value) -> list[int]:
        """How far past the padding the last window may reach when the output is rounded up."""
        sizes = spatial_sizes(x)
        if sizes is None:
            return [stride - 1 for stride in self.strides]
        axes = zip(sizes, self.begin, self.end, self.spans, self.strides, strict=True)
        return [(span - size - begin - end) % stride for size, begin, end, span, stride in axes]

    def shortfalls(self, x: ir.Value) -> list[int]:
        """How far even the first window reaches past the padding. IR allows none."""
        sizes = spatial_sizes(x) or self.spans
        axes = zip(sizes, self.begin, self.end, self.spans, strict=True)
        return [max(span - size - begin - end, 0) for size, begin, end, span in axes]

    def may_miss_input(self, x: ir.Value) -> bool:
        """Whether rounding up can add a window that holds none of the input."""
        axes = zip(self.end, self.overhangs(x), self.spans, strict=True)
        return any(end + overhang >= span for end, overhang, span in axes)

    def kept_overhangs(self, x: ir.Value) -> list[int]:
        """The overhangs when such a window is dropped, as ONNX and `ceil_torch` drop it."""
        if self.may_miss_input(x) and spatial_sizes(x) is None:
            raise UntranslatableError("its last window depends on sizes that are not fixed")
        axes = zip(self.end, self.overhangs(x), self.spans, strict=True)
        return [overhang if end + overhang < span else 0 for end, overhang, span in axes]

    def full_sizes(self, x: ir.Value, output_padding: list[int]) -> list[int]:
        """The output sizes of a transposed convolution before its pads are cropped."""
        sizes = sizes_of(x, slice(2, None))
        axes = zip(sizes, self.strides, self.spans, output_padding, strict=True)
        return [stride * (size - 1) + span + extra for size, stride, span, extra in axes]
