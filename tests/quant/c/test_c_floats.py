"""What `net_run` does in float, against onnxruntime."""

import numpy as np
import pytest

from eightfold.quant import save_model
from eightfold.runtime import ModelError
from support.c_builds import check_in_c
from support.c_networks import detector_head
from support.qdq import QdqBuilder


def test_float_layers_before_and_after_the_integer_ones(tmp_path):
    b = QdqBuilder()
    check_in_c(b.model(*detector_head(b)), b.feeds, tmp_path, tolerance=1e-5)


def test_exp_log_and_sqrt_without_libm_over_the_range_of_floats(tmp_path):
    b = QdqBuilder()
    x = b.input((1, 256), scale=0.67, zero=128, codes=np.arange(256))
    powers = b.node("Exp", x)
    outputs = [powers, b.node("Log", powers), b.node("Sqrt", powers), b.node("Sigmoid", x)]
    build = check_in_c(b.model(*outputs), b.feeds, tmp_path, tolerance=1e-5)
    real = b.feeds["x0"].astype(np.float64)
    np.testing.assert_allclose(build.run([real])[0], np.exp(real), rtol=3e-7)


def test_norms_and_gelu_outside_the_integer_layers(tmp_path):
    b = QdqBuilder(opset=23)
    x, (gain, shift) = b.input((2, 4, 3, 4), scale=0.05), np.float32(b.rng.normal(size=(2, 4)))
    outputs = [
        b.node("LayerNormalization", x, gain, shift),
        b.node("RMSNormalization", x, gain),
        b.node("InstanceNormalization", x, gain, shift),
        b.node("GroupNormalization", x, gain, shift, num_groups=2),
        *(b.node("Gelu", x, approximate=form) for form in ("none", "tanh")),
    ]
    check_in_c(b.model(*outputs), b.feeds, tmp_path, tolerance=1e-5)


def test_inputs_round_half_to_even_and_nan_goes_to_the_lowest_code(tmp_path):
    b = QdqBuilder()
    values = np.float32([[-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, np.nan, np.inf, -np.inf, 1e30]])
    build = check_in_c(b.model(b.round(b.float_input(values), 1, 7)), b.feeds, tmp_path)
    assert build.run([values])[0].tolist() == [[-2, -2, 0, 0, 2, 2, -7, 248, -7, 248]]


@pytest.mark.parametrize(
    "ending, message",
    [
        (lambda b, x: b.node("Cos", x), "no float Cos"),
        (lambda b, x: b.node("ArgMax", x), "no float ArgMax"),
        (lambda b, x: b.node("Cast", x, to=6), "no float Cast on integers"),
        (lambda b, x: b.node("Pow", x, np.float32(3)), "no float Pow but the square"),
        (lambda b, x: b.node("MatMul", x, x), "no float MatMul with a computed operand 1"),
        (
            lambda b, x: b.conv(b.round(b.node("Exp", x), 0.1, channels=3), 3),
            r"Exp 'Exp\d+' would run in float between integer layers",
        ),
    ],
)
def test_what_c_cannot_do_is_named(ending, message, tmp_path):
    b = QdqBuilder()
    with pytest.raises(ModelError, match=message):
        save_model(b.model(ending(b, b.conv(b.input((1, 3, 4, 4)), 3))), tmp_path / "net.c")
    assert not list(tmp_path.iterdir())
