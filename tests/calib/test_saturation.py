"""The price of clipping a tensor where the gradient is zero."""

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.calib.collect import collect
from eightfold.calib.saturation import saturation_after
from eightfold.calib.statistics import Request
from eightfold.datasets import Sample
from support.float_networks import FloatBuilder
from support.oracles import run_onnxruntime

f32 = np.float32


def priced_and_measured(b, y, feeds, threshold):
    """What clipping x0 to ±`threshold` should cost, and what it does cost in onnxruntime."""
    request = Request({"x0": 1}, (), effects=frozenset({"x0"}))
    effect = collect(b.model(y), [Sample("", feeds)] * 32, request).effects["x0"]
    priced = effect.clipping[:, 0, list(effect.thresholds).index(threshold)].sum() / 32
    clipped = feeds | {"x0": feeds["x0"].clip(-threshold, threshold)}
    [wanted], [got] = (run_onnxruntime(b.proto(y), x) for x in (feeds, clipped))
    return priced, np.square(got - wanted).sum() / np.square(wanted).sum()


@pytest.mark.parametrize("threshold", [1, 2, 4])
def test_clipping_ahead_of_a_saturated_hard_sigmoid_costs_only_once_it_leaves_the_flat(threshold):
    b = FloatBuilder()
    y = b.node("HardSigmoid", b.image(1), alpha=1 / 6)
    x = f32(b.rng.choice([-1, 1], (1, 1, 16, 16)) * b.rng.uniform(5, 9, (1, 1, 16, 16)))
    priced, measured = priced_and_measured(b, y, {"x0": x}, threshold)
    assert (measured > 0) == (threshold < 3)
    assert priced == pytest.approx(measured, rel=0.35)


@pytest.mark.parametrize("threshold", [1, 4])
def test_clipping_a_negative_term_costs_once_the_rectified_sum_turns_positive(threshold):
    b = FloatBuilder()
    y = b.node("Relu", b.node("Add", b.image(1), b.image(1)))
    x = f32(b.rng.choice([-8, 0.5], (1, 1, 16, 16)))
    priced, measured = priced_and_measured(b, y, {"x0": x, "x1": np.full_like(x, 3)}, threshold)
    assert (measured > 0) == (threshold < 3)
    assert priced == pytest.approx(measured, rel=0.35)


@pytest.mark.parametrize(("op_type", "is_read_again"), [("LeakyRelu", False), ("Sigmoid", True)])
def test_a_tensor_whose_large_values_matter_keeps_its_own_gradient(op_type, is_read_again):
    b = FloatBuilder()
    x = b.image()
    model = b.model(b.node(op_type, x), *[b.layer(x, 3, 4)] * is_read_again)
    assert saturation_after(ir.convenience.create_value_mapping(model.graph)[x]) is None
