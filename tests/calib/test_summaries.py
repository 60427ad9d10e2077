"""Statistics found inside the graph, against numpy on the tensors themselves."""

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.calib import CalibrationError
from eightfold.calib.observer import Observer
from eightfold.calib.statistics import Request
from eightfold.calib.summaries import Summaries
from eightfold.datasets import Sample
from eightfold.quant.passes import simplify
from eightfold.quant.scheme.partition import partition
from eightfold.quant.scheme.plan import Recipe
from eightfold.quant.scheme.watched import request_for
from eightfold.runtime import FloatExecutor
from support import float_networks
from support.float_networks import FloatBuilder

f32 = np.float32


def observed(model, request, inputs):
    return Observer(model, request).observe(0, Sample("a.png", inputs, None))[0]


@pytest.mark.parametrize("seed", range(60))
def test_any_window_gives_the_extremes_and_the_mean_output(seed):
    b, random = FloatBuilder(seed), np.random.default_rng(seed)
    channels = int(random.choice([3, 16, 20, 32]))
    kernel, strides, dilations = random.integers(1, 4, (3, 2))
    size = (kernel - 1) * dilations + random.integers(1, 9, 2)
    window = {"strides": strides.tolist(), "dilations": dilations.tolist()}
    if seed % 4:
        window["pads"] = random.integers(0, 4, 4).tolist()
    elif seed % 8:
        window = {"strides": strides.tolist(), "auto_pad": "SAME_LOWER"}
    image = b.float_input(b.normal(2, 16, *size), ["batch", 16, *size.tolist()])
    x = b.layer(image, 16, channels, then="Relu" if seed % 3 else None)
    weights = b.normal(5, channels, *kernel)
    y = b.node("Conv", x, weights, **window)
    model, request = b.model(y), Request({x: channels, y: 5}, (y,))
    summaries = Summaries(model, request)
    assert (set(summaries.watched), set(summaries.layers)) == ({x, y}, {y})

    statistics = observed(model, request, b.feeds)
    tensors = FloatExecutor(model, outputs=[x, y]).run(b.feeds)
    for name, tensor in tensors.items():
        found = statistics.extremes[name]
        np.testing.assert_array_equal(found.low, tensor.min(axis=(0, 2, 3), initial=0))
        np.testing.assert_array_equal(found.high, tensor.max(axis=(0, 2, 3), initial=0))
    predicted = weights.reshape(5, -1) @ statistics.means[y].value.ravel()
    np.testing.assert_allclose(predicted, tensors[y].mean(axis=(0, 2, 3)), atol=1e-4)


def test_a_stale_size_inside_the_graph_is_not_believed():
    b = FloatBuilder()
    x = b.layer(b.image(), 3, 16, then="Relu")
    y = b.layer(x, 16, 4, 3)
    model, request = b.model(y), Request({x: 16}, (y,))
    wanted = observed(model, request, b.samples(1)[0]).means[y].value
    ir.convenience.create_value_mapping(model.graph)[x].shape = ir.Shape([1, 16, 8, 8])
    np.testing.assert_array_equal(observed(model, request, b.samples(1)[0]).means[y].value, wanted)


@pytest.mark.parametrize("family", ["mobilenet_v3", "efficientnet", "shufflenet", "u_net"])
def test_extremes_and_means_do_not_depend_on_what_else_is_measured(family):
    b = FloatBuilder()
    model = simplify(b.model(*getattr(float_networks, family)(b)))
    few, many = (
        observed(model, request_for(model, partition(model), recipe, method), b.samples(1)[0])
        for recipe, method in ((Recipe(), "minmax"), (Recipe(True, True, True), "mse"))
    )
    assert few.extremes and few.means
    for name, found in few.extremes.items():
        np.testing.assert_array_equal(found.low, many.extremes[name].low)
        np.testing.assert_array_equal(found.high, many.extremes[name].high)
    for name, found in few.means.items():
        np.testing.assert_array_equal(found.total, many.means[name].total)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 17, 255])
def test_one_value_that_is_not_finite_is_named_though_no_output_shows_it(bad, place):
    b = FloatBuilder()
    offsets = np.zeros((1, 16, 16, 16), f32)
    offsets[0, 9].flat[place] = bad
    x = b.node("Add", b.layer(b.image(), 3, 16), offsets)
    y = b.node("Cast", b.node("Greater", x, f32(0)), to=1)
    with pytest.raises(CalibrationError, match=rf"tensor '{x}' .* on sample a\.png"):
        observed(b.model(y), Request({x: 16}), b.feeds)
