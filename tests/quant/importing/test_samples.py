"""The format samples, from their files to integer kernels."""

import numpy as np
import pytest

from eightfold.quant import load_model, quantize
from eightfold.quant.formats.common.bound_weights import bind_weights
from eightfold.quant.formats.importers.operator_tests import read_cases
from eightfold.quant.passes import simplify
from eightfold.runtime import FloatExecutor, Session
from eightfold.runtime.graph.building import Builder
from eightfold.runtime.graph.nodes import attribute, constant_of
from support.ngraph import evaluate, function_of, seeded_parameters

LAYOUT = ("Reshape", "Transpose")


def operators(model):
    return [node.op_type for node in model.graph]


def in_float(session):
    return [node.op_type for node in session.float_nodes if node.op_type not in LAYOUT]


def sqnr_db(actual, expected):
    return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))


@pytest.fixture
def samples(shared):
    return shared / "formats/samples"


def test_the_recipe_s_batch_norm_folds(samples):
    left = operators(simplify(load_model(samples / "Net_TConv_BN_002.recipe")))
    assert [op for op in left if op not in LAYOUT] == ["ConvTranspose", "Clip"]


def test_the_recipe_quantizes_per_output_channel_and_runs_with_its_relu6_fused(samples):
    model = load_model(samples / "Net_TConv_BN_002.recipe")
    data = np.random.default_rng(0).normal(0, 20, (64, 1, 1, 1, 2)).astype("f4")
    int8 = quantize(model, list(data), threads=1).model
    (layer,) = (node for node in int8.graph if node.op_type == "ConvTranspose")
    weights = layer.inputs[1].producer()
    assert constant_of(weights.inputs[0]).dtype == np.int8
    assert (attribute(weights, "axis", 1), constant_of(weights.inputs[1]).shape) == (1, (2,))
    session = Session(int8)
    assert in_float(session) == []
    actual, expected = (
        np.array([runner.run({"Hole": x})["Relu6"] for x in data])
        for runner in (session, FloatExecutor(model))
    )
    assert (expected.min(), expected.max()) == (0, 6)
    assert sqnr_db(actual, expected) > 25


def test_the_shape_arithmetic_of_flatten_folds_to_one_reshape(samples):
    model = simplify(load_model(samples / "flatten.expect"))
    assert operators(model) == ["Reshape"]
    x = np.arange(24, dtype="f4").reshape(1, 2, 3, 4)
    (y,) = Session(model).run({model.graph.inputs[0].name: x}).values()
    assert y.tolist() == list(range(24))


def append_identity_layer(model, channels):
    """So that the activation lies between layers: after the last one it is left in float."""
    builder, (result,) = Builder(model.graph), model.graph.outputs
    identity = builder.constant(np.eye(channels).reshape(channels, channels, 1, 1), dtype="f4")
    model.graph.outputs[0] = builder.op("Conv", result, identity)
    model.graph.outputs[0].type = result.type


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize("number", range(14))
def test_fused_convolutions_quantize_and_run_on_our_kernels(samples, number, is_last):
    case = read_cases(samples / "fused-conv.jsonc")[number]
    weights = {name: case.inputs[name] for name in ("input_1", "input_2") if name in case.inputs}
    data = {name: array for name, array in case.inputs.items() if name not in weights}
    model, (expected,) = case.model(), case.expected.values()
    bind_weights(model, weights)
    if not is_last:
        append_identity_layer(model, expected.shape[1])
    session = Session(quantize(model, [data], ranges="minmax", effort="fast", threads=1).model)
    assert set(in_float(session)) <= ({"HardSigmoid", "LeakyRelu", "Tanh"} if is_last else set())
    (actual,) = session.run(data).values()
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(expected).max())


@pytest.fixture
def ngraph(samples):
    path = samples / "tf_conv_mnist_nhwc.json"
    weights = seeded_parameters(function_of(path))
    image = weights.pop("Parameter_12")
    expected = evaluate(function_of(path), {**weights, "Parameter_12": image})["Result_38"]
    return load_model(path, weights), image, expected


def test_the_ngraph_net_loses_its_transposes_and_batch_norms(ngraph):
    model, image, expected = ngraph
    folded = simplify(model)
    assert (
        " ".join(operators(folded)) == "Transpose Conv Relu Conv Add Relu AveragePool Flatten Gemm"
    )
    assert sqnr_db(FloatExecutor(folded).run({"Parameter_12": image})["Result_38"], expected) > 80


def test_the_whole_ngraph_net_runs_as_integers(ngraph):
    model, image, expected = ngraph
    calibration = [np.roll(image, shift) for shift in (1, 2)]
    session = Session(quantize(model, calibration, effort="fast", threads=1).model)
    assert in_float(session) == []
    assert sqnr_db(session.run({"Parameter_12": image})["Result_38"], expected) > 25
