"""The fixed-point mode against exact fractions and against the float mode."""

from fractions import Fraction

import numpy as np
import pytest

from eightfold.runtime import Session
from eightfold.runtime.fixed_point import Ratio
from support.qdq import QdqBuilder


def test_a_ratio_rounds_the_exact_product_half_to_even():
    rng = np.random.default_rng(0)
    ratios = np.float32([0, 0.5, -0.25, 1e-12, 3e8, *2 ** rng.uniform(-34, 8, 200)])
    values = np.array([-(2**31), 2**31 - 1, *range(-6, 7), *rng.integers(-(2**31), 2**31, 20)])
    exact = [[round(Fraction(float(r)) * int(v)) for v in values] for r in ratios]
    np.testing.assert_array_equal(Ratio.of(ratios[:, None]).times(values), exact)


LAYERS = {
    "conv": lambda b, x: b.conv(x, 9, (3, 3)),
    "add": lambda b, x: b.add(x, b.input((1, 6, 1, 1))),
    "add of sums": lambda b, x: b.add(b.sums(x, 6), x),
    "mul": lambda b, x: b.round(b.node("Mul", x, b.input((1, 6, 20, 20))), 0.03),
    "prelu": lambda b, x: b.round(b.node("PRelu", x, np.full((6, 1, 1), -0.3, "f")), 0.0171),
    "pool": lambda b, x: b.same("AveragePool", x, kernel_shape=[2, 2]),
    "mean": lambda b, x: b.round(b.node("ReduceMean", x, np.array([2])), 0.0071),
    "softmax": lambda b, x: b.round(b.node("Softmax", x, axis=1), 1 / 256, 0),
    "resize": lambda b, x: b.same("Resize", x, "", np.float32([1, 1, 1.71, 2.3]), mode="linear"),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_seldom_differs_from_the_float_mode_and_only_by_one_step(layer):
    b = QdqBuilder()
    model = b.model(LAYERS[layer](b, b.input((1, 6, 20, 20))).codes)
    (fixed,), (floating,) = (
        Session(model, isa=isa).run(b.feeds).values() for isa in ("fixed-point", "reference")
    )
    steps = np.abs(fixed.astype(int) - floating)
    assert np.ptp(fixed) > 50 and steps.max() <= 1 and steps.mean() < 0.02
