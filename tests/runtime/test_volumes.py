"""Operators with three spatial axes."""

import numpy as np
import pytest

from eightfold.runtime import ModelError, Session
from support.operator_checks import check_against_onnxruntime
from support.qdq import QdqBuilder


@pytest.mark.parametrize("seed", range(12))
def test_conv(seed):
    b = QdqBuilder(seed, wide=seed % 4 == 3)
    kernel, strides, dilations = b.rng.integers(1, [[4], [3], [3]], (3, 3)).tolist()
    window = {"strides": strides, "dilations": dilations, "pads": b.rng.integers(0, 3, 6).tolist()}
    x = b.input((1 + seed % 2, 6, 5, 7, 6))
    group, filters = [(1, 17), (2, 4), (6, 6)][seed % 3]
    same = b.conv(x, filters, kernel, group=group, strides=strides, auto_pad="SAME_LOWER")
    y = b.conv(x, filters, kernel, group=group, **window)
    check_against_onnxruntime(b, y, same, b.sums(x, filters, kernel, group, **window))


@pytest.mark.parametrize("wide", [0, 1])
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pools(ceil_mode, wide):
    b = QdqBuilder(wide=wide)
    x = b.input((2, 5, 6, 7, 8))
    window = {"kernel_shape": [3, 2, 3], "strides": [2, 1, 2], "pads": [1, 0, 1] * 2}
    window["ceil_mode"] = ceil_mode
    averages = [b.node("AveragePool", x, count_include_pad=n, **window) for n in (0, 1)]
    outputs = [b.same("MaxPool", x, **window), *(b.round(y, 0.0171) for y in averages)]
    check_against_onnxruntime(b, *outputs, differing=0.5 if wide else 0.01)


def test_operators_that_take_any_rank():
    b = QdqBuilder()
    x, other = b.input((2, 5, 3, 4, 6)), b.input((2, 5, 3, 4, 6), 0.013)
    results = [
        b.node("GlobalAveragePool", x),
        b.node("GlobalMaxPool", x),
        b.node("ReduceMean", x, np.array([2, 3, 4])),
        b.node("Add", x, other),
        b.node("Mul", x, b.input((2, 5, 1, 1, 1))),
        b.node("Concat", x, other, axis=1),
        b.node("HardSwish", x),
        b.node("PRelu", x, np.float32(b.rng.random((5, 1, 1, 1)))),
        b.node("Softmax", x, axis=1),
        b.node("Pad", x, np.array([0, 0, 1, 0, 2] * 2)),
        b.node("Resize", x, "", np.float32([1, 1, 2, 2, 2])),
        b.node("Resize", x, "", np.float32([1, 1, 1, 2, 2]), mode="linear"),
    ]
    check_against_onnxruntime(b, *(b.round(y, 0.0171) for y in results))


def test_conv_has_a_fixed_point_form():
    b = QdqBuilder()
    y = b.conv(b.input((1, 4, 3, 5, 5)), 6, (3, 3, 3), pads=[1] * 6).codes
    fixed = Session(b.model(y), isa="fixed-point").run(b.feeds)[y]
    assert abs(fixed.astype(int) - b.check(y)[0]).max() <= 1


def test_conv_refuses_an_image():
    b = QdqBuilder()
    y = b.conv(b.input((1, 4, 5, 5)), 6, (1, 1, 1))
    with pytest.raises(ModelError, match="5 axes"):
        b.check(y)
