"""Explicit gates and 3-D convolutions, on each format's own runtime."""

import numpy as np
import pytest

from eightfold.quant import load_model, save_model
from eightfold.runtime import ModelError
from support.c_builds import check_in_c
from support.litert import xnnpack_share
from support.onnx_text import saved
from support.oracles import openvino_kernels, run_openvino
from support.tflite_export import KERNELS, float_tensors, run_as_source
from support.wide_networks import WideBuilder

f32 = np.float32
FACTORS = f32(2.0 ** np.linspace(-6, 2, 8))


def gated(b, name):
    """f(factor * x) / factor, between two layers."""
    x = b.rounded(b.layer(b.image()))
    gain, shift = (1 / 6, 0.5) if name == "hard swish" else (1, 0)
    scales = f32(FACTORS * gain / 64)
    steps = b.scales[x] * scales
    codes = np.full((8, 1, 1, 1), 64, "i1")
    weights = b.node("DequantizeLinear", codes, scales, np.zeros(8, "i1"), axis=0)
    bias = b.node("DequantizeLinear", np.int32(np.rint(shift / steps)), steps, axis=0)
    gate = b.node("Conv", x, weights, bias, group=8)
    if name == "silu":
        gate = b.node("Sigmoid", b.rounded(gate, -6.4, 6.35))
    # In steps of 1/255, Sigmoid(0) would be a tie, which runtimes round differently.
    gate = b.rounded(gate, 0, 255 / 256 if name == "silu" else 1)
    return b.rounded(b.node("Mul", x, gate), -5, 6.3)


def assert_same_codes(got, b, y):
    """But for the rare tie that a runtime rounds the other way."""
    steps = np.abs(got - b.expected(y)[0]) / b.scales[y]
    assert steps.max() < 2.01 and steps.mean(axis=(0, 2, 3)).max() < 0.1


@pytest.mark.parametrize("suffix", [".tflite", ".xml", ".c"])
@pytest.mark.parametrize("name", ["hard swish", "silu"])
def test_a_gate_with_factors(name, suffix, tmp_path):
    b, path = WideBuilder("uint8"), tmp_path / f"net{suffix}"
    y = gated(b, name)
    save_model(model := load_model(saved(b.proto(y), tmp_path)), path)
    if suffix == ".tflite":
        results = [run_as_source(path, b.feeds, kernels) for kernels in KERNELS]
        assert xnnpack_share(path) == (2, 2)
        assert len(float_tensors(path)) == 2
    elif suffix == ".xml":
        results = [run_openvino(path, b.feeds)]
    else:
        results = [check_in_c(model, b.feeds, tmp_path).run([*b.feeds.values()])]
    for [got] in results:
        assert_same_codes(got, b, y)


def volume(b, folder):
    x = b.image(1, 8, 4, 5, 6)
    y = b.rounded(b.layer(x, (8, 8, 3, 3, 3), pads=[1] * 6, strides=[1, 2, 1]))
    return load_model(saved(b.proto(y), folder)), y


def test_openvino_runs_a_3d_convolution_on_integers(tmp_path):
    model, y = volume(b := WideBuilder("uint8"), tmp_path)
    save_model(model, path := tmp_path / "net.xml")
    assert_same_codes(run_openvino(path, b.feeds)[0], b, y)
    assert openvino_kernels(path, "Convolution") in (["u8"], ["i8"])


@pytest.mark.parametrize("suffix", [".tflite", ".c"])
def test_a_3d_convolution_is_refused_by_name(suffix, tmp_path):
    model, _ = volume(WideBuilder("uint8"), tmp_path)
    with pytest.raises(ModelError, match=r"node 'Conv\d+'.*more than two spatial axes.*\.onnx"):
        save_model(model, tmp_path / f"net{suffix}")
