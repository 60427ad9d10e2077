"""A small classifier, and ways to damage one of its layers before or after quantizing."""

import numpy as np
import onnx_ir as ir

from eightfold.runtime.graph.building import Builder
from eightfold.runtime.graph.layers import Weights
from eightfold.runtime.graph.nodes import constant_of

from .float_networks import FloatBuilder

LAYERS = ["stem", "first", "second", "third", "fourth", "head"]


def classifier():
    """The model, whose layers are named as in LAYERS, and a function that makes samples."""
    b = FloatBuilder()
    x = b.layer(b.image(size=(8, 8)), 3, 16, 3, then="Relu")
    y = b.layer(b.layer(x, 16, 16, 3, then="Relu"), 16, 16, 3)
    x = b.node("Relu", b.node("Add", x, y))
    x = b.layer(b.layer(x, 16, 16, 3, then="Relu"), 16, 16, 3, stride=2, then="Relu")
    model = b.model(b.dense(b.reshape(x, 1, 256), 256, 10))
    layers = (node for node in model.graph if node.op_type in ("Conv", "MatMul"))
    for name, node in zip(LAYERS, layers, strict=True):
        node.name = name
    return model, b.samples


def node_named(model, name):
    return next(node for node in model.graph if node.name == name)


def with_outlier_weights(model, name, feeder):
    """The layer's filters are dominated by two weights that cancel, as they read equal channels."""
    model = model.clone()
    builder, (before, layer) = Builder(model.graph), (node_named(model, n) for n in (feeder, name))
    twins, order = Weights.of(before), [1, *range(1, 16)]
    Weights(twins.filters[:, order], twins.bias[order]).store(before, builder)
    filters = Weights.of(layer).filters.copy()
    filters[:, :, :2, 0, 0] = 200, -200
    Weights(filters, Weights.of(layer).bias).store(layer, builder)
    return model


def with_outlier_channel(model, name, reader):
    """The same function, but one channel between the two layers is 300 times as wide."""
    model, factors = model.clone(), np.where(np.arange(16) == 3, 300.0, 1.0)
    builder, (layer, after) = Builder(model.graph), (node_named(model, n) for n in (name, reader))
    Weights.of(layer).scaled(outputs=factors).store(layer, builder)
    Weights.of(after).scaled(inputs=1 / factors).store(after, builder)
    return model


def _change(value, function):
    array = constant_of(value)
    value.const_value = ir.Tensor(np.asarray(function(array), array.dtype), name=value.name)


def _stored(layer, position):
    return layer.inputs[position].producer().inputs


def _output_scale(layer):
    return layer.successors()[0].inputs[1]


def _rescale_filters(layer, function):
    for position in (1, 2):
        _change(_stored(layer, position)[1], function)


def _stretch_output(layer, factor):
    """The readers' biases stay as they were, so that only this tensor is affected."""
    _change(_output_scale(layer), lambda scale: scale * factor)
    for reader in layer.successors()[0].successors()[0].successors():
        if reader.op_type == "Conv":
            _change(_stored(reader, 2)[1], lambda scales: scales * factor)
            _change(_stored(reader, 2)[0], lambda codes: np.rint(codes / factor))


INT8_DAMAGE = {
    "coarse weights": lambda layer: _change(_stored(layer, 1)[0], lambda codes: codes // 32 * 32),
    "shuffled weights": lambda layer: _change(_stored(layer, 1)[0], lambda codes: codes[::-1]),
    "doubled weights": lambda layer: _rescale_filters(layer, lambda scales: 2 * scales),
    "one filter too large": lambda layer: _rescale_filters(
        layer, lambda scales: scales * np.where(np.arange(len(scales)) == 1, 4, 1)
    ),
    "wrong biases": lambda layer: _change(_stored(layer, 2)[0], lambda codes: -3 * codes),
    "too wide a range": lambda layer: _stretch_output(layer, 40),
    "too narrow a range": lambda layer: _stretch_output(layer, 0.1),
}


def damaged_int8(model, name, kind):
    model = ir.from_proto(ir.to_proto(model))
    INT8_DAMAGE[kind](node_named(model, name))
    return model
