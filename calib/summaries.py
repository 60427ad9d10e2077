"""Finds the extremes and the mean patches of feature maps inside the float graph.

onnxruntime keeps the maps between convolutions in a layout of its own. Handing one over costs a
reordering and two trips to main memory. Pools and depthwise convolutions read it in place, from
the cache, so every reduction here is spelt with those.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ..runtime.graph.clamps import is_rectified
from ..runtime.graph.nodes import name_of
from ..runtime.graph.shapes import with_fresh_shapes
from ..runtime.graph.windows import Taps, Window
from .distribution import Extremes
from .moments import PatchMean
from .statistics import Request
from .tensors import Tensors

_KEEP_THE_LAYOUT = ("Relu", "Clip", "Add", "MaxPool", "AveragePool")
# onnxruntime's optimiser takes time quadratic in the nodes that we add. Later maps are the
# smaller ones, and numpy reduces those.
_MOST_MAPS = 512


class Summaries:
    """`model` is a copy that also computes `outputs`. These give the extremes of the `watched`
    tensors, and the mean patches of `layers`."""

    def __init__(self, model: ir.Model, request: Request) -> None:
        self.model = with_fresh_shapes(model)
        self.watched: dict[str, list[str]] = {}  # the names of a tensor's mean, top and -bottom
        self.layers: dict[str, tuple[str, Taps]] = {}  # the name of each tap's mean
        self._names = set(ir.convenience.create_value_mapping(self.model.graph))
        self._means: dict[ir.Value, ir.Value] = {}
        for value in _feature_maps(self.model.graph):
            readers = [node for node in value.consumers() if node.op_type == "Conv"]
            if (
                request.channels.get(name_of(value)) == _sizes(value)[1]
                and name_of(value) not in request.axes
            ):
                self._watch(value)
            for layer in readers:
                if layer.inputs[0] is value and layer.outputs[0].name in request.layers:
                    self._average_taps(value, layer)

    @property
    def outputs(self) -> list[str]:
        parts = (name for names in self.watched.values() for name in names)
        return [*parts, *(name for name, _ in self.layers.values())]

    def extremes(self, name: str, tensors: Tensors) -> Extremes:
        mean, top, *negated = (tensors[part][:, :, 0, 0] for part in self.watched[name])
        # A maximum can drop a NaN, which a mean cannot.
        high = np.where(np.isfinite(mean), top, np.nan).max(axis=0, initial=0)
        depth = negated[0].max(axis=0, initial=0) if negated else np.zeros_like(high)
        return Extremes(0 - depth, high)  # not -0.0

    def mean(self, name: str, tensors: Tensors) -> PatchMean:
        source, taps = self.layers[name]
        means = tensors[source][:, :, : taps.kernel[0], : taps.kernel[1]]
        positions = math.prod(taps.outputs)
        total = means.sum(axis=0, dtype=np.float64).reshape(means.shape[1], -1) * positions
        return PatchMean(total, len(means) * positions)

    def _watch(self, value: ir.Value) -> None:
        parts = [self._mean_of(value), self._add("GlobalMaxPool", value)]
        if not is_rectified(value):
            negated = self._depthwise(value, _sizes(value)[1], (1, 1), -1)
            parts.append(self._add("GlobalMaxPool", negated))
        self.watched[name_of(value)] = [name_of(part) for part in parts]

    def _mean_of(self, value: ir.Value) -> ir.Value:
        if value not in self._means:
            self._means[value] = self._add("GlobalAveragePool", value)
        return self._means[value]

    def _average_taps(self, value: ir.Value, layer: ir.Node) -> None:
        """A tap's mean is a convolution with the roles of the taps and the outputs exchanged."""
        (_, channels, *inputs), kernel = _sizes(value), _sizes(layer.inputs[1])[2:]
        outputs = _sizes(layer.outputs[0])[2:]
        if not (len(kernel) == len(outputs) == 2 and all((*inputs, *kernel, *outputs))):
            return
        taps = Window.of(layer, kernel).over(inputs, outputs)
        if taps.is_identity and taps.strides == (1, 1):
            self.layers[name_of(layer.outputs[0])] = name_of(self._mean_of(value)), taps
            return
        for axis, along in enumerate(np.eye(2, dtype=bool)):
            value = self._depthwise(
                value,
                channels,
                np.where(along, taps.outputs, 1).tolist(),
                1 / taps.outputs[axis],
                strides=np.where(along, taps.dilations, 1).tolist(),
                dilations=np.where(along, taps.strides, 1).tolist(),
                pads=(along * [taps.before, taps.after]).ravel().tolist(),
            )
        self.layers[name_of(layer.outputs[0])] = name_of(value), taps

    def _depthwise(
        self, x: ir.Value, channels: int, kernel: Any, weight: float, **attributes: Any
    ) -> ir.Value:
        tensor = ir.tensor(np.full((channels, 1, *kernel), weight, np.float32))
        weights = ir.val(self._new_name(), const_value=tensor)
        self.model.graph.register_initializer(weights)
        return self._add("Conv", x, weights, group=channels, **attributes)

    def _add(self, op_type: str, x: ir.Value, *others: ir.Value, **attributes: Any) -> ir.Value:
        """The node goes straight after `x`, which is then still in the cache."""
        node, producer = ir.node(op_type, [x, *others], attributes), x.producer()
        assert producer is not None
        node.name = node.outputs[0].name = self._new_name()
        self.model.graph.insert_after(producer, node)
        return node.outputs[0]

    def _new_name(self) -> str:
        name = f"summary {len(self._names)}"
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name


def _sizes(value: ir.Value | None) -> tuple[int, ...]:
    """With 0 for those that are not known."""
    shape = () if value is None or value.shape is None else value.shape
    return tuple(max(size, 0) if isinstance(size, int) else 0 for size in shape)


def _feature_maps(graph: ir.Graph) -> list[ir.Value]:
    """The float32 results of 2-D convolutions, and of what follows them in the same layout."""
    maps: dict[ir.Value, None] = {}
    for node in graph:
        follows = node.op_type in _KEEP_THE_LAYOUT and node.inputs[0] in maps
        if node.domain == "" and (node.op_type == "Conv" or follows):
            value = node.outputs[0]
            if value.dtype == ir.DataType.FLOAT and len(_sizes(value)) == 4 and _sizes(value)[1]:
                maps[value] = None
    return list(maps)[:_MOST_MAPS]
