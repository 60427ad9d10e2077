"""One set of statistics serves every target, with any nodes in float."""

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.calib import CalibrationError
from eightfold.calib.collect import collect
from eightfold.calib.statistics import Request
from eightfold.datasets import Sample
from eightfold.quant.passes import simplify
from eightfold.quant.scheme.calibration import Settings, calibrate
from eightfold.quant.scheme.pixels import Normalisation
from eightfold.quant.scheme.plan import Recipe
from eightfold.quant.scheme.profiles import PROFILES, Profile
from eightfold.runtime import FloatExecutor, Session
from eightfold.runtime.graph.nodes import name_of
from support import float_networks as networks
from support.end_to_end import sqnr_db

EVERY_STEP = Recipe(feedback=True, ranges_by_effect=True, equalise=True)


def calibrated_on(model, arrays, **settings):
    samples = [Sample(str(number), x) for number, x in enumerate(arrays)]
    return calibrate(model, samples, len(samples), Settings(**settings))


def written(calibrated):
    return calibrated.rewrite(calibrated.planner.plan(EVERY_STEP))


def pixel_network(mean, **window):
    b, std = networks.FloatBuilder(), (58.4, 57.1, 57.4)
    x = b.node("Relu", b.node("Conv", b.image(), b.normal(8, 3, 3, 3, spread=0.2), **window))
    model = simplify(b.model(b.layer(x, 8, 4)))
    pixels = b.rng.integers(0, 256, (6, 1, 3, 16, 16)) // np.reshape([1, 2, 3], (3, 1, 1))
    images = (pixels - np.reshape(mean, (3, 1, 1))) / np.reshape(std, (3, 1, 1))
    return model, [{"x0": x} for x in np.float32(images)], {"x0": Normalisation(mean, std, axis=1)}


@pytest.mark.parametrize("target", [Profile(), PROFILES["litert"]], ids=["any", "tflite"])
@pytest.mark.parametrize("family", [networks.efficientnet, networks.squeezenet, networks.yolo])
def test_any_node_can_be_put_in_float_without_another_pass(family, target):
    b = networks.FloatBuilder()
    model, arrays = simplify(b.model(*family(b))), b.samples(4)
    calibrated = calibrated_on(model, arrays, effort="fast", profile=target)
    (wanted,) = FloatExecutor(model).run(arrays[0]).values()
    for name in map(name_of, model.graph):
        other = calibrated.with_float([name])
        assert name not in map(name_of, other.planner.parts.integer)
        (got,) = Session(other.rewrite(other.planner.plan(Recipe()))).run(arrays[0]).values()
        assert sqnr_db(got, wanted) > 18, name


def test_it_gives_the_bytes_of_a_pass_with_those_nodes_in_float():
    model, arrays, normalisations = pixel_network((124, 116, 104), pads=[1] * 4)
    calibrated = calibrated_on(model, arrays, normalisations=normalisations)
    for name in map(name_of, model.graph):
        direct = calibrated_on(model, arrays, normalisations=normalisations, keep_float=(name,))
        replanned = calibrated.with_float([name])
        assert ir.to_proto(written(replanned)) == ir.to_proto(written(direct))
        assert (replanned.model is calibrated.model) == (name != name_of(model.graph[0]))


def test_a_name_is_not_a_pattern():
    model, arrays, _ = pixel_network((0, 0, 0))
    model.graph[0].name, model.graph[-1].name = "conv[1]", "conv1"
    layers = calibrated_on(model, arrays).with_float(["conv[1]"]).planner.parts.layers
    assert list(map(name_of, layers)) == ["conv1"]


@pytest.mark.parametrize("mean", [(124, 116, 104), (127, 127, 127)])
def test_a_stem_fed_whole_pixels_has_the_statistics_that_measuring_it_there_gives(mean):
    model, arrays, normalisations = pixel_network(mean, pads=[1] * 4)
    calibrated = calibrated_on(model, arrays, normalisations=normalisations)
    assert calibrated.planner.imposed
    stem, *_ = layers = tuple(name_of(n.outputs[0]) for n in calibrated.planner.parts.layers)
    samples = [Sample("", x) for x in arrays]
    direct = collect(calibrated.model, samples, Request({}, layers, frozenset(layers)))
    derived = calibrated.planner.statistics
    np.testing.assert_allclose(derived.means[stem].value, direct.means[stem].value, atol=1e-3)
    ours, theirs = derived.covariances[stem], direct.covariances[stem]
    np.testing.assert_allclose(ours.mean, theirs.mean, atol=0.05)
    np.testing.assert_allclose(ours.matrix(), theirs.matrix(), atol=1e-3 * theirs.matrix().max())


def test_a_layer_kept_in_float_may_hold_what_cannot_be_measured():
    b = networks.FloatBuilder()
    x = b.layer(b.image(), 3, 4, then="Relu")
    endless = b.node("Conv", b.node("Log", x), np.ones((4, 4, 1, 1), np.float32))
    model = simplify(b.model(b.layer(b.node("Exp", endless), 4, 2)))
    arrays = b.samples(3)
    with pytest.raises(CalibrationError, match="Log"):
        calibrated_on(model, arrays, effort="fast")
    (name,) = (name_of(node) for node in model.graph if name_of(node.outputs[0]) == endless)
    planner = calibrated_on(model, arrays, effort="fast", keep_float=(name,)).planner
    assert len(planner.plan(Recipe()).layers) == 2
    assert endless not in planner.statistics.means
