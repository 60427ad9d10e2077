"""Encodings against onnxruntime's QuantizeLinear and DequantizeLinear."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eightfold.runtime.graph.encoding import Encoding
from eightfold.runtime.graph.qdq import encoding_in
from support.float_networks import FloatBuilder
from support.oracles import run_onnxruntime

TYPES = ["uint8", "int8", "uint16", "int16"]
ENDS = st.floats(1e-3, 1e3) | st.just(0.0)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("axis", [None, 1, -1])
def test_an_encoding_is_read_from_its_node_and_computes_the_same(dtype, axis):
    b = FloatBuilder(opset=21)
    count, lowest = () if axis is None else (4,), np.iinfo(dtype).min
    scale = b.rng.uniform(0.01, 0.03, count).astype(np.float32)
    zero_point = b.rng.integers(lowest, lowest + 200, count).astype(dtype)
    along = {} if axis is None else {"axis": axis}
    codes = b.node("QuantizeLinear", b.image(4, (4, 4)), scale, zero_point, **along)
    real = b.node("DequantizeLinear", codes, scale, zero_point, **along)
    (feed,) = b.samples(1)
    wanted_codes, wanted_real = run_onnxruntime(b.proto(codes, real), feed)
    first, second = map(encoding_in, b.model(real).graph)
    assert first == second == Encoding(scale, zero_point, np.dtype(dtype), axis)
    np.testing.assert_array_equal(first.quantize(feed["x0"]), wanted_codes, strict=True)
    np.testing.assert_array_equal(first.dequantize(wanted_codes), wanted_real, strict=True)


@given(ENDS, ENDS, st.sampled_from(TYPES))
def test_a_range_is_reached_within_half_a_step(depth, high, dtype):
    high = high or float(not depth)
    for encoding in (make(-depth, high, dtype) for make in (Encoding.covering, Encoding.spanning)):
        assert encoding.range == pytest.approx(
            (-depth, high), rel=0.01, abs=1.5 * float(encoding.scale)
        )
        assert encoding.range[0] <= 0.51 * encoding.scale - depth
        assert encoding.range[1] >= high - 0.51 * encoding.scale
        assert encoding.dequantize(encoding.quantize(np.zeros(1))) == 0


def test_another_type_has_the_same_levels():
    encoding = Encoding(0.5, 3)
    assert encoding.as_type("int8") == Encoding(0.5, -125, np.dtype("int8"))
    np.testing.assert_array_equal(encoding.as_type("int8").levels(), encoding.levels())


@given(st.floats(-1e6, 0, width=32), st.floats(0, 1e6, width=32, exclude_min=True))
def test_any_observed_range_gets_a_normal_scale(low, high):
    encoding = Encoding.covering(low, high)
    assert np.finfo(np.float32).tiny < encoding.scale < np.inf
    assert encoding.range[0] - 0.51 * encoding.scale <= low
    assert encoding.range[1] + 0.51 * encoding.scale >= high
