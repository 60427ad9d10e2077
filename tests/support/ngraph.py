"""Evaluates nGraph JSON with numpy alone, and makes seeded Parameters for it."""

import functools
import itertools
import json
import math

import numpy as np


def function_of(path):
    return json.loads(path.read_text())[-1]


def _declared(op):
    typed = op.get("value_type", op)
    name = typed["element_type"]
    name = name if isinstance(name, str) else name["c_type_string"]
    return typed["shape"], {"float": "f4", "double": "f8", "int64_t": "i8"}[name]


def seeded_parameters(function):
    """Vectors are positive, as a variance must be; the rest is scaled to keep sums near 1."""
    random, ops, arrays = np.random.default_rng(0), {op["name"]: op for op in function["ops"]}, {}
    for name in function["parameters"]:
        shape, dtype = _declared(ops[name])
        values = random.random(shape, dtype) + 0.5
        if len(shape) > 1:
            values = (values - 1) * (4 / math.sqrt(math.prod(shape) / max(shape[0], shape[-1])))
        arrays[name] = np.asarray(values)
    return arrays


def _taps(x, kernel, strides, dilations):
    """For each place in the kernel, the view of `x` that it sees."""
    spans = [size - (k - 1) * d for size, k, d in zip(x.shape[2:], kernel, dilations, strict=True)]
    for place in itertools.product(*map(range, kernel)):
        axes = zip(place, dilations, spans, strides, strict=True)
        yield place, x[..., *(slice(p * d, p * d + span, s) for p, d, span, s in axes)]


def _padded(op, x, fill=0.0, suffix=""):
    pads = zip(op[f"padding_below{suffix}"], op[f"padding_above{suffix}"], strict=True)
    return np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)


def _convolution(op, x, w):
    window = op["window_movement_strides"], op["window_dilation_strides"]
    taps = _taps(_padded(op, x), w.shape[2:], *window)
    return np.moveaxis(sum(np.tensordot(w[..., *p], view, (1, 1)) for p, view in taps), 0, 1)


def _backprop(op, w, delta):
    result = _padded(op, np.zeros(op["data_batch_shape"], delta.dtype), suffix="_forward")
    window = op["window_movement_strides_forward"], op["window_dilation_strides_forward"]
    for place, view in _taps(result, w.shape[2:], *window):
        view += np.einsum("oi,no...->ni...", w[..., *place], delta)
    spans = zip(op["padding_below_forward"], op["data_batch_shape"][2:], strict=True)
    return result[..., *(slice(start, start + size) for start, size in spans)]


def _pooled(op, x, combine, fill):
    taps = _taps(_padded(op, x, fill), op["window_shape"], op["window_movement_strides"], (1, 1))
    return functools.reduce(combine, (view for _, view in taps))


def _average_pool(op, x):
    counts = _pooled(op, np.ones_like(x), np.add, op["include_padding_in_avg_computation"])
    return _pooled(op, x, np.add, 0) / counts


def _batch_norm(op, gamma, beta, x, mean, variance):
    y = (np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + op["eps"]) * gamma + beta
    return np.moveaxis(y, -1, 1)


def _softmax(op, x):
    powers = np.exp(x - x.max(tuple(op["softmax_axes"]), keepdims=True))
    return powers / powers.sum(tuple(op["softmax_axes"]), keepdims=True)


def _constant(op):
    shape, dtype = _declared(op)
    return np.resize(np.array(op["value"], float).astype(dtype), shape)


_WITH_FIELDS = {
    "AvgPool": _average_pool,
    "BatchNormInference": _batch_norm,
    "Broadcast": lambda op, x: np.broadcast_to(np.expand_dims(x, tuple(op["axes"])), op["shape"]),
    "Clamp": lambda op, x: x.clip(op["min"], op["max"]),
    "Concat": lambda op, *parts: np.concatenate(parts, op["axis"]),
    "Constant": _constant,
    "Convolution": _convolution,
    "ConvolutionBackpropData": _backprop,
    "Dot": lambda op, a, b: np.tensordot(a, b, op.get("reduction_axes_count", 1)),
    "Max": lambda op, x: x.max(tuple(op["reduction_axes"])),
    "MaxPool": lambda op, x: _pooled(op, x, np.maximum, -np.inf),
    "Pad": lambda op, x, fill: np.pad(
        x, np.transpose([op["padding_below"], op["padding_above"]]), constant_values=fill
    ),
    "Relu": lambda op, x: np.maximum(x, 0),
    "Reshape": lambda op, x: x.transpose(op["input_order"]).reshape(op["output_shape"]),
    "Result": lambda op, x: x,
    "Select": lambda op, *operands: np.where(*operands),
    "Slice": lambda op, x: x[*map(slice, op["lower_bounds"], op["upper_bounds"], op["strides"])],
    "Softmax": _softmax,
    "Sum": lambda op, x, *_: x.sum(tuple(op["reduction_axes"])),
}


def evaluate(function, parameters):
    values = dict(parameters)
    for op in function["ops"]:
        inputs = [values[name] for name in op.get("inputs", ())]
        if op["op"] in _WITH_FIELDS:
            values[op["name"]] = _WITH_FIELDS[op["op"]](op, *inputs)
        elif op["op"] != "Parameter":
            values[op["name"]] = getattr(np, op["op"].lower())(*inputs)
    return {name: values[name] for name in function["result"]}
