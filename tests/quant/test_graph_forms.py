"""Graphs that are more than a chain of layers, through every step of the quantizer."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from eightfold.calib import CalibrationError
from eightfold.quant import load_model, quantize
from eightfold.quant.passes import simplify
from eightfold.quant.scheme.partition import partition
from eightfold.quant.scheme.plan import Recipe
from eightfold.quant.scheme.profiles import Profile
from eightfold.quant.scheme.watched import request_for
from eightfold.runtime import Session
from support.end_to_end import sqnr_db
from support.onnx_text import saved, text_model
from support.oracles import assert_close, run_onnxruntime
from support.tflite_export import run_as_source

STEM = "c = Conv(x, w) r = Relu(c) "
SAMPLES = list(np.random.default_rng(0).normal(size=(24, 1, 4, 6, 7)).astype(np.float32))


def network(body, outputs="y", **constants):
    proto = text_model(STEM + body, outputs=outputs, w=(4, 4, 1, 1), v=(4, 4, 1, 1), **constants)
    return onnx.shape_inference.infer_shapes(proto)


def quantized(proto, folder):
    """Also checks each output against float, and the report against the runtime."""
    result = quantize(saved(proto, folder), SAMPLES, effort="best", threads=1)
    session = Session(result.model)
    actual = zip(*(session.run({"x": x}).values() for x in SAMPLES), strict=True)
    expected = zip(*(run_onnxruntime(proto, {"x": x}) for x in SAMPLES), strict=True)
    for ours, theirs in zip(
        map(np.concatenate, actual), map(np.concatenate, expected), strict=True
    ):
        assert np.array_equal(ours, theirs) or sqnr_db(ours, theirs) > 30
    listed = [op.op_type for op in result.report.float_ops]
    assert set(listed) <= {node.op_type for node in session.float_nodes}
    return listed


def branches(then, otherwise):
    return f"""
        d = Conv(r, v) top = ReduceMax<keepdims=0>(x) test = Greater(top, limit)
        z = If(test) <
            then_branch = yes () => (float[1,4,6,7] a) {{ a = {then} }},
            else_branch = no () => (float[1,4,6,7] b) {{ b = {otherwise} }}
        >
        y = Conv(z, v)"""


@pytest.mark.parametrize("then", ["Add(r, d)", "Relu(d)", "Add(d, limit)"])
def test_a_branch_may_read_tensors_from_outside(then, tmp_path):
    proto = network(branches(then, "Conv(c, v)"), limit=2.6)
    assert quantized(proto, tmp_path) == ["ReduceMax", "Greater", "If"]


def test_nothing_is_folded_out_of_a_branch(tmp_path):
    proto = network(branches("Add(d, limit)", "Neg(r)"), limit=-9.0)
    simplified = ir.to_proto(simplify(load_model(saved(proto, tmp_path))))
    actual, expected = (run_onnxruntime(p, {"x": SAMPLES[0]})[0] for p in (simplified, proto))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("terms", ["d, r", "d, r, c"])
def test_a_sum_runs_as_integers(terms, tmp_path):
    assert quantized(network(f"d = Conv(r, v) s = Sum({terms}) y = Conv(s, v)"), tmp_path) == []


@pytest.mark.parametrize(
    ("body", "slope", "left"),
    [
        ("a = Mul(d, slope) e = Max(d, a)", 0.1, []),
        ("a = Mul(slope, d) e = Max(a, d)", 0.1, []),
        ("a = Mul(d, slope) e = Max(d, a)", 2.0, ["Mul", "Max"]),
    ],
)
def test_a_leaky_relu_may_be_written_with_max(body, slope, left, tmp_path):
    proto = network(f"d = Conv(x, w) {body} s = Add(e, r) y = Conv(s, v)", slope=slope)
    assert quantized(proto, tmp_path) == left


@pytest.mark.parametrize("index", [0, 1, -1])
def test_a_gather_of_one_index_runs_as_integers(index, tmp_path):
    body = "a = Reshape(r, halves) h = Gather(a, index) y = Conv(h, u)"
    proto = network(body, halves=[2, 1, 2, 6, 7], index=index, u=(3, 2, 1, 1))
    assert quantized(proto, tmp_path) == []


def test_a_maximum_over_the_map_runs_as_integers(tmp_path):
    assert quantized(network("p = ReduceMax(r, map) y = Conv(p, v)", map=[2, 3]), tmp_path) == []


GATE = "p = GlobalAveragePool(r) d = Conv(p, v) g = Sigmoid(d) s = Shape(r) e = Expand(g, s) "


@pytest.mark.parametrize("x", ["float[1,4,6,7]", "float[N,4,H,W]"])
def test_an_expanded_gate_runs_as_integers(x, tmp_path):
    assert quantized(network(GATE + "m = Mul(r, e) y = Conv(m, v)", x=x), tmp_path) == []


def test_an_expand_that_sets_the_size_stays(tmp_path):
    assert "Expand" in quantized(network(GATE + "m = Mul(p, e) y = Conv(m, v)"), tmp_path)


def test_a_constant_may_be_an_output(tmp_path):
    proto = network("y = Conv(r, v)", "y, float[3,2] anchors", anchors=(3, 2))
    assert quantized(proto, tmp_path) == []


def test_a_matmul_s_bias_and_clamp_are_not_listed_as_float(tmp_path):
    body = "a = MatMul(r, m) b = Add(k, a) d = Relu(b) e = MatMul(d, m) y = Add(e, k)"
    assert quantized(network(body, m=(7, 7), k=(7,)), tmp_path) == []


def test_layers_that_read_a_selection_stay_in_float(tmp_path):
    body = """top = ReduceMax<keepdims=0>(x, rest) found = Greater(top, limit)
        chosen = Compress<axis=0>(r, found) y = Conv(chosen, v)"""
    assert "Conv" in quantized(network(body, rest=[1, 2, 3], limit=2.6), tmp_path)


def test_any_other_empty_tensor_is_named(tmp_path):
    body = """top = ReduceMax<keepdims=0>(x, rest) found = Greater(top, limit)
        end = Cast<to=7>(found) chosen = Slice(r, start, end) y = Conv(chosen, v)"""
    proto = network(body, rest=[1, 2, 3], limit=2.6, start=[0])
    with pytest.raises(CalibrationError, match=r"'y' is empty on sample"):
        quantize(saved(proto, tmp_path), SAMPLES, threads=1)


@pytest.mark.parametrize("suffix", [".onnx", ".xml", ".tflite", ".c"])
@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool<kernel_shape=[2,2], strides=[3,3], ceil_mode=1>",
        "AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[0,1,1,1], ceil_mode=1>",
    ],
)
def test_a_window_that_would_start_in_the_padding_is_dropped(tmp_path, pool, suffix):
    proto = text_model(f"{STEM} p = {pool}(r) y = Conv(p, w)", w=(4, 4, 1, 1))
    path, feed = tmp_path / f"net{suffix}", {"x": SAMPLES[0]}
    quantize(saved(proto, tmp_path), SAMPLES, effort="fast", output=path)
    assert_close(run_as_source(path, feed), run_onnxruntime(proto, feed), 0.03)
    if suffix == ".onnx":
        assert_close(run_onnxruntime(path, feed), run_onnxruntime(proto, feed), 0.03)


@pytest.mark.parametrize(
    "profile",
    [
        Profile(),
        Profile().with_integer_io(),
        replace(Profile().with_integer_io(), one_integer_part=True),
    ],
)
def test_every_activation_after_a_matmul_has_its_effect_measured(profile):
    body = "m = MatMul(x, w) a = Add(m, b) r = Relu(a) f = Flatten(r) y = MatMul(f, v)"
    proto = text_model(body, "float[1,70,8]", w=(8, 64), b=(64,), v=(70 * 64, 5))
    model = simplify(ir.from_proto(proto))
    parts = partition(model, profile=profile)
    assert (
        set(parts.activations) <= request_for(model, parts, Recipe(True, True, True), "mse").effects
    )
