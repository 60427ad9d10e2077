"""Files for TFLite Micro and Ethos-U, checked in Micro and with Vela, and XNNPACK's limits.

EIGHTFOLD_OLD_MICRO may name a folder with an older Micro, which then runs every file too.
"""

import importlib.util
import os

import numpy as np
import pytest

from eightfold.datasets import Sample
from eightfold.quant import load_model, quantize, save_model
from eightfold.quant.formats.common.metadata import TARGET_KEY
from eightfold.quant.scheme.calibration import Settings
from eightfold.quant.scheme.profiles import PROFILES
from eightfold.quant.scheme.quantizer import Quantizer
from eightfold.quant.scheme.search import GATES
from eightfold.quant.verify.vendors import vela
from eightfold.runtime import ModelError
from support import operator_sweep as sweep
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder
from support.litert import run_litert, unpack
from support.micro import run_micro
from support.oracles import run_float
from support.tflite_export import KERNELS, float_tensors, operator_kinds, run_as_source

f32 = np.float32
BUILDS = [None, *filter(None, [os.environ.get("EIGHTFOLD_OLD_MICRO")])]
needs_micro = pytest.mark.skipif(
    not importlib.util.find_spec("tflite_micro"), reason="needs tflite-micro"
)
needs_vela = pytest.mark.skipif(not importlib.util.find_spec("ethosu"), reason="needs ethos-u-vela")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def write(b, model, path, target, effort="fast", activations="auto", count=6):
    """Plans and writes, without the time that a report takes. Returns a sample that it saw."""
    samples = b.samples(count)
    settings = Settings(effort, threads=1, profile=PROFILES[target], activations=activations)
    planned = Quantizer(model, [Sample("", x) for x in samples], count, settings).best.model
    planned.metadata_props[TARGET_KEY] = target
    save_model(planned, path)
    return samples[0]


def assert_right_in_micro(model, path, x, decibels):
    wanted = run_float(model, x)
    for build in BUILDS:
        got = run_micro(path, [np.moveaxis(x["x0"], 1, 3)[None]], len(wanted), build).outputs
        for value, (y,), exact in zip(model.graph.outputs, got, wanted, strict=True):
            y = np.moveaxis(y, 3, 1) if y.ndim == 4 else y
            assert np.array_equal(y, exact) or sqnr_db(y, exact) > decibels, (value.name, build)


def dense_scale_counts(path):
    graph = unpack(path).subgraphs[0]
    layers = zip(operator_kinds(path), graph.operators, strict=True)
    weights = (graph.tensors[o.inputs[1]] for kind, o in layers if kind == "FULLY_CONNECTED")
    return [len(tensor.quantization.scale) for tensor in weights]


@needs_micro
@pytest.mark.parametrize("family", [sweep.functions, sweep.windows, sweep.moves, sweep.rare])
def test_every_operator_is_right_in_micro(family, path):
    b, model = sweep.swept(family)
    x = write(b, model, path, "tflite-micro")
    assert_right_in_micro(model, path, x, 20)
    assert set(dense_scale_counts(path)) <= {1}
    assert family is sweep.rare or len(float_tensors(path)) == 1 + len(model.graph.outputs)


@needs_micro
def test_16_bits_and_floats_use_only_what_micro_has(path):
    b = FloatBuilder(opset=20)
    x = b.layer(b.image(size=(4, 4)), 3, 4, then="Mish")
    up = b.node("ConvTranspose", x, b.normal(4, 4, 2, 2), strides=[2, 2])
    rows = b.node("Flatten", b.node("Transpose", b.node("Relu", up), perm=[0, 2, 1, 3]))
    scores = b.dense(rows, 256, 5)
    gelus = (b.node("Gelu", scores, approximate=form) for form in ("none", "tanh"))
    model = b.model(*gelus, b.node("ArgMax", scores, axis=1))
    assert_right_in_micro(model, path, write(b, model, path, "tflite-micro", activations="16"), 30)
    model.metadata_props[TARGET_KEY] = "tflite-micro"
    save_model(model, path)
    assert_right_in_micro(model, path, b.samples(1)[0], 90)


@needs_micro
def test_indices_are_int32_for_micro(path):
    b = FloatBuilder()
    rows = b.node("Gather", b.normal(20, 8), b.float_input(np.zeros((1, 4), np.int64)))
    model, samples = (
        b.model(b.dense(rows, 8, 5)),
        [{"x0": x[None]} for x in np.arange(20).reshape(5, 4)],
    )
    quantize(model, samples, output=path, target="tflite-micro", effort="fast", explain=False)
    for build in BUILDS:
        ((y,),) = run_micro(path, [samples[0]["x0"][None].astype(np.int32)], 1, build).outputs
        assert sqnr_db(y, run_float(model, samples[0])[0]) > 30


@needs_vela
@pytest.mark.parametrize("family", [sweep.functions, sweep.windows, sweep.moves])
def test_these_operators_stay_on_the_npu(family, path):
    b, model = sweep.swept(family, seed=1)
    x = write(b, model, path, "ethos-u")
    for got, exact in zip(run_as_source(path, x, KERNELS[0]), run_float(model, x), strict=True):
        assert sqnr_db(got, exact) > 20
    kinds, compiled = operator_kinds(path), vela(path, "ethos-u55-128", path.parent / "compiled")
    assert {kind for kind, _ in compiled.on_cpu} == {"QUANTIZE", "DEQUANTIZE"}  # the float ends
    assert family is not sweep.functions or {"ELU", "GELU", "HARD_SWISH"} <= set(kinds)


@pytest.mark.parametrize(
    ("target", "spread", "is_tried"),
    [("ethos-u", 1, False), ("ethos-u", 0.01, True), ("litert", 1, True)],
)
def test_costly_gates_are_tried_only_where_the_loss_is_high(target, spread, is_tried):
    b, gains = FloatBuilder(), f32([spread, 1] * 4).reshape(8, 1, 1)
    x = b.node("Conv", b.image(size=(4, 4)), b.normal(8, 3, 1, 1) * gains[:, None])
    model = b.model(b.node("Conv", b.node("HardSwish", x), b.normal(4, 8, 1, 1) / gains))
    samples, settings = [Sample("", x) for x in b.samples(40)], Settings(profile=PROFILES[target])
    steps = Quantizer(model, samples, 40, settings).best.steps
    assert any(step.name in GATES for step in steps) == is_tried


def test_slices_of_the_input_take_integers(path):
    b = FloatBuilder()
    x, ends, axes, steps = b.image(size=(8, 8)), *map(np.array, ([8, 8], [2, 3], [2, 2]))
    parts = (b.node("Slice", x, np.array(at), ends, axes, steps) for at in np.ndindex(2, 2))
    model, samples = b.model(b.layer(b.node("Concat", *parts, axis=1), 12, 4)), b.samples(6)
    result = quantize(model, samples, output=path, target="ethos-u", io="int8", effort="fast")
    assert not float_tensors(path)
    assert "neighbouring weights" not in str(result.report)  # no x86 kernel will run it
    graph = unpack(path).subgraphs[0]
    source, result = (graph.tensors[side[0]].quantization for side in (graph.inputs, graph.outputs))
    codes = np.rint(samples[0]["x0"] / source.scale + source.zeroPoint).clip(-128, 127)
    (y,) = run_litert(path, [np.moveaxis(codes, 1, 3).astype(np.int8)])
    y = np.moveaxis(result.scale * (y - result.zeroPoint), 3, 1)
    assert sqnr_db(y, run_float(model, samples[0])[0]) > 28


def test_error_feedback_makes_up_for_one_scale(path):
    """One large row coarsens the others, and the inputs are correlated."""
    b = FloatBuilder()
    weights = b.normal(64, 16) * f32([30] + [1] * 15)
    mixed = b.node("MatMul", b.float_input(np.zeros((1, 4), f32)), b.normal(4, 64))
    model = b.model(b.node("MatMul", b.node("Tanh", b.node("Mul", mixed, f32(0.1))), weights))
    errors = []
    for effort in ("fast", "default"):
        write(b, model, path, "tflite-micro", effort, "16", count=100)
        assert dense_scale_counts(path) == [1, 1]
        x = b.samples(1, seed=1)[0]
        (got,), (exact,) = run_as_source(path, x, KERNELS[0]), run_float(model, x)
        errors.append(sqnr_db(got[:, 1:], exact[:, 1:]))
    assert errors[1] > errors[0] + 3


def test_a_dense_layer_planned_per_channel_keeps_its_codes_for_micro(path, tmp_path):
    b = FloatBuilder()
    model = b.model(b.dense(b.float_input(np.zeros((1, 3, 8), f32)), 8, 5))
    x = write(b, model, path, "litert")
    model = load_model(path)
    model.metadata_props[TARGET_KEY] = "tflite-micro"
    save_model(model, other := tmp_path / "micro.tflite")
    assert (dense_scale_counts(path), dense_scale_counts(other)) == ([5], [])
    got, wanted = (run_as_source(file, x, KERNELS[0])[0] for file in (other, path))
    np.testing.assert_allclose(got, wanted, atol=np.ptp(wanted) / 100)


def test_what_micro_lacks_is_named_before_calibration(path):
    b = FloatBuilder()
    model = b.model(b.node("LRN", b.layer(b.image(), 3, 4), size=3))
    broken = [{"x0": np.full((1, 3, 16, 16), np.nan, f32)}]
    with pytest.raises(ModelError, match=r"TFLite Micro cannot express 'LRN\d+' \(LOCAL_RESP"):
        quantize(model, broken, output=path, target="tflite-micro")


def tiny_gate(b, x):
    weights = b.normal(8, 8, 1, 1) * f32(1e-7)
    gate = b.node("Conv", b.node("GlobalAveragePool", x), weights, np.zeros(8, f32))
    return b.node("Mul", x, b.node("Sigmoid", gate))


def nearly_dead_layer(b, x):
    weights, bias = b.normal(8, 8, 1, 1), np.full(8, -100, f32)
    weights[0], bias[0] = 0, 1e-4
    y = b.node("Relu", b.node("Conv", x, weights, bias))
    return b.node("Add", x, b.node("MaxPool", y, kernel_shape=[1, 3], pads=[0, 1, 0, 1]))


def nearly_dead_sum(b, x):
    sunk = b.node("Conv", x, b.normal(8, 8, 1, 1), np.full(8, -100, f32))
    return b.node("Add", x, b.node("Clip", b.node("Add", x, sunk), f32(0), f32(1e-8)))


@pytest.mark.parametrize("middle", [tiny_gate, nearly_dead_layer, nearly_dead_sum])
def test_extreme_scales_are_within_the_kernels_limits(middle, path):
    b = FloatBuilder()
    model = b.model(b.layer(middle(b, b.layer(b.image(size=(6, 6)), 3, 8, 3, then="Relu")), 8, 4))
    x = write(b, model, path, "litert")
    for kernels in (*KERNELS, None):
        assert sqnr_db(run_as_source(path, x, kernels)[0], run_float(model, x)[0]) > 25
