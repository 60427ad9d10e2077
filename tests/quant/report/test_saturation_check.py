from pathlib import Path

import numpy as np
import pytest

from eightfold.quant import load_model, quantize
from eightfold.quant.report.causes import check_saturation
from support.qdq import QdqBuilder

EXAMPLES = Path(__file__).parents[3] / "examples"


def status_of_conv(codes):
    b, codes = QdqBuilder(), np.array(codes)
    x = b.input((1, codes.shape[1], 4, 4))
    return check_saturation(b.model(b.conv(x, 1, codes.shape[2:], codes=codes))).status


@pytest.mark.parametrize(
    ("weights", "status"),
    [
        ([64, 64, -64, -64], "passed"),
        ([127, -128, -128, 0], "passed"),
        ([64, 65, 0, 0], "warning"),
        ([0, 0, -127, -2], "warning"),
        ([0, 127, 127, 0], "passed"),  # neighbours, but in different pairs
        ([0, 127, 127], "warning"),  # with odd channels, any neighbours may be a pair
    ],
)
def test_the_limit_is_that_of_int16(weights, status):
    assert status_of_conv(np.reshape(weights, (1, -1, 1, 1))) == status


def test_pairs_run_along_channels_and_not_along_the_kernel():
    assert status_of_conv([[[[127, 127]], [[0, 0]]]]) == "passed"
    assert status_of_conv([[[[127, 0]], [[127, 0]]]]) == "warning"


@pytest.mark.parametrize(
    ("op_type", "attributes", "status"),
    [("Gemm", {"transB": 1}, "passed"), ("Gemm", {}, "warning"), ("MatMul", {}, "warning")],
)
def test_dense_layers_pair_their_inputs(op_type, attributes, status):
    b = QdqBuilder()
    x = b.input((1, 2))
    y = b.node(op_type, x, b.weights(x, np.array([[127, 0], [127, 0]]))[0], **attributes)
    assert check_saturation(b.model(y)).status == status


def test_the_warning_names_only_the_layers_at_fault():
    b = QdqBuilder()
    safe = b.conv(b.input((1, 4, 4, 4)), 4, codes=60)
    unsafe = b.sums(safe, 2, codes=np.array([100, 1]).reshape(2, 1, 1, 1))
    result = check_saturation(b.model(unsafe))
    assert "1 of 2 layers" in result.finding and f"'{unsafe}' (50% of" in result.finding
    assert "x64quantprecision" in result.next_step


def test_dynamically_quantized_layers_count_and_float_layers_do_not():
    b, codes = QdqBuilder(), np.full((4, 2), 127, np.int8)
    x = b.float_input(np.zeros((1, 4), np.float32))
    y = b.node("MatMul", x, b.node("DequantizeLinear", codes, np.float32(0.1)))
    assert check_saturation(b.model(y)).status == "not checked"
    y = b.node("MatMulInteger", b.round(x, 0.1).codes, codes)
    assert check_saturation(b.model(y)).status == "warning"


def test_our_files_pass_in_every_format(tmp_path):
    paths = [tmp_path / f"digits.{extension}" for extension in ("onnx", "xml", "tflite")]
    calib = EXAMPLES / "digits" / "calib"
    quantize(EXAMPLES / "digits.onnx", calib, output=paths, effort="fast", limit=4, threads=1)
    for path in paths:
        result = check_saturation(load_model(path))
        assert result.status == "passed" and "(7)" in result.finding, path
