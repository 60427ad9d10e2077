"""The per-layer figures, on files that are whole and files with one damaged layer."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxruntime import quantization

from eightfold.quant import evaluate, quantize, save_model
from eightfold.quant.scheme.channel_maps import MAPS_KEY
from eightfold.runtime import FloatExecutor, ModelError
from eightfold.runtime.graph.building import Builder
from eightfold.runtime.graph.layers import Weights
from support import damage
from support.commands import write_cnn
from support.pictures import write_pictures

MODEL, samples = damage.classifier()
CALIBRATION, TEST = samples(20), samples(16, seed=1)


@pytest.fixture(scope="module")
def equalised():
    model = quantize(MODEL, CALIBRATION).model
    assert MAPS_KEY in model.metadata_props
    return model


def check_named(report, name):
    return next(check for check in report.checks if check.name == name)


@pytest.mark.parametrize("kind", damage.INT8_DAMAGE)
@pytest.mark.parametrize("name", ["first", "third"])
def test_a_damaged_layer_comes_first(equalised, name, kind):
    report = evaluate(MODEL, damage.damaged_int8(equalised, name, kind), TEST)
    worst = report.layers[0]
    assert (worst.name, worst.error_share > 80) == (name, True)
    assert (worst.activation_share > worst.weight_share) == ("range" in kind)
    assert (worst.activation.clipped > 10) == (kind == "too narrow a range")


def test_a_layer_that_stands_out_is_a_warning_and_the_others_are_not(equalised):
    assert check_named(evaluate(MODEL, equalised, TEST), "worst layer").status == "passed"
    report = evaluate(MODEL, damage.damaged_int8(equalised, "second", "shuffled weights"), TEST)
    assert any("'second' causes" in text and "--max-drop" in text for text in report.warnings)
    assert "% of the error: second, mostly its weights" in str(report)


@pytest.mark.parametrize("extension", [".onnx", ".xml", ".tflite", ".c"])
def test_every_format_gives_the_same_layers(equalised, tmp_path, extension):
    save_model(equalised, tmp_path / f"net{extension}")
    wanted, got = (
        sorted(evaluate(MODEL, int8, TEST).layers, key=lambda layer: layer.position)
        for int8 in (equalised, tmp_path / f"net{extension}")
    )
    assert [layer.name for layer in got] == damage.LAYERS
    assert sum(layer.error_share for layer in got) == pytest.approx(100)
    for ours, theirs in zip(wanted, got, strict=True):
        assert theirs.weight_sqnr_db == pytest.approx(ours.weight_sqnr_db, abs=0.1)
        assert theirs.weight_sqnr_db > 25 and theirs.time_ms > 0
    ratios = {layer.name: layer.activation.sqnr_db for layer in got if layer.activation}
    assert set(ratios) >= set(damage.LAYERS[:-1]) and min(ratios.values()) > 25


@pytest.mark.parametrize("output", ["net.onnx", "net.tflite"])
def test_a_stem_that_reads_pixels_is_not_blamed_for_it(tmp_path, output):
    images = write_pictures(tmp_path / "images", [f"{n}.png" for n in range(20)])
    report = quantize(write_cnn(tmp_path / "float.onnx"), images, output=tmp_path / output).report
    stem = next(layer for layer in report.layers if layer.name == "conv_a")
    assert stem.weight_sqnr_db > 30 and stem.weight_share < 30


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_the_shares_of_weights_are_those_that_onnxruntime_measures(tmp_path, form):
    """Another tool's file, with no names in common. Each layer's weights are also tried alone."""
    proto = ir.to_proto(MODEL)
    for index, node in enumerate(proto.graph.node):
        node.name = f"renamed{index}"
    onnx.save(proto, tmp_path / "float.onnx")
    left = iter(CALIBRATION)
    reader = type("Reader", (), {"get_next": lambda _: next(left, None)})
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "int8.onnx",
        reader(),
        quant_format=form,
        activation_type=quantization.QuantType.QUInt8,
    )
    layers = {layer.name: layer for layer in evaluate(MODEL, tmp_path / "int8.onnx", TEST).layers}

    def error_with_rounded(name):
        model = MODEL.clone()
        layer = damage.node_named(model, name)
        weights = Weights.of(layer)
        step = np.abs(weights.filters).max() / 127
        Weights(np.rint(weights.filters / step) * step, weights.bias).store(
            layer, Builder(model.graph)
        )
        exact, rounded = FloatExecutor(MODEL), FloatExecutor(model)
        gaps = [
            np.subtract(*(next(iter(e.run(x).values())) for e in (exact, rounded))) for x in TEST
        ]
        return np.var(gaps, axis=-1).mean()

    measured = np.array([error_with_rounded(name) for name in damage.LAYERS])
    reported = np.array([layers[name].weight_share for name in damage.LAYERS])
    ratios = (reported / reported.sum()) / (measured / measured.sum())
    assert np.all((ratios > 1 / 2) & (ratios < 2)) and reported.argmax() == measured.argmax()


def test_rescaled_channels_that_a_file_does_not_declare_are_not_called_damage():
    model = damage.with_outlier_channel(MODEL, "third", "fourth")
    int8 = quantize(model, CALIBRATION, explain=False).model
    declared = evaluate(model, int8, TEST)
    assert sum(layer.error_share for layer in declared.layers) == pytest.approx(100)

    del int8.metadata_props[MAPS_KEY]
    report = evaluate(model, int8, TEST)
    assert [layer.error_share for layer in report.layers] == [None] * len(damage.LAYERS)
    check = check_named(report, "worst layer")
    assert check.status == "not checked" and "were rescaled" in check.finding


def test_models_with_other_classes_are_not_compared(tmp_path):
    images = write_pictures(tmp_path / "images", ["0.png", "1.png"])
    other = quantize(write_cnn(tmp_path / "three.onnx", classes=3), images, effort="fast").model
    with pytest.raises(ModelError, match="4 class scores, and the INT8 one 3"):
        evaluate(write_cnn(tmp_path / "four.onnx"), other, images)


def test_damaged_channel_maps_are_named(equalised):
    broken = equalised.clone()
    broken.metadata_props[MAPS_KEY] = broken.metadata_props[MAPS_KEY][:-12]
    with pytest.raises(ModelError, match=f"'{MAPS_KEY}' is damaged"):
        evaluate(MODEL, broken, TEST)


def test_an_outlier_channel_is_named_until_equalising_removes_it():
    model = damage.with_outlier_channel(MODEL, "third", "fourth")
    fast, default = (
        quantize(model, CALIBRATION, TEST, effort=e).report for e in ("fast", "default")
    )
    assert fast.layers[0].name == "third" and fast.layers[0].activation.channel_spread > 100
    assert check_named(fast, "outlier channels").status == "warning"
    assert check_named(default, "outlier channels").status == "passed"
    assert fast.ruined and "Try the default effort" in str(fast).splitlines()[0]


def test_a_layer_whose_channels_are_dead_is_named():
    model = MODEL.clone()
    layer = damage.node_named(model, "first")
    Weights.of(layer).with_bias(np.full(16, -1e3)).store(layer, Builder(model.graph))
    report = quantize(model, CALIBRATION, effort="fast").report
    assert {layer.name: layer.dead_channels for layer in report.layers}["first"] == 16
    check = check_named(report, "dead channels")
    assert check.status == "warning" and "'first'" in check.finding
