"""Statistics that are saved and reused."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.calib import CalibrationError
from eightfold.calib.moments import Covariance
from eightfold.calib.observer import Observer
from eightfold.calib.stored import framed
from eightfold.datasets import Sample
from eightfold.quant import passes, quantize
from eightfold.quant.passes import simplify
from eightfold.quant.pipeline.stats_file import StatsFile
from eightfold.quant.scheme.calibration import Settings, calibrate
from eightfold.quant.scheme.pixels import Normalisation
from eightfold.quant.scheme.profiles import PROFILES, Profile
from eightfold.quant.scheme.quantizer import Quantizer
from eightfold.runtime import ModelError
from eightfold.runtime.graph.nodes import name_of
from support import float_networks as networks
from support.commands import write_cnn
from support.pictures import write_pictures
from support.saved_statistics import VERSION_1, small_model, small_samples

MEAN, STD = (124, 116, 104), (58.4, 57.1, 57.4)
NORMALISATIONS = {"x0": Normalisation(MEAN, STD, axis=1)}


def network(family=networks.efficientnet):
    b = networks.FloatBuilder()
    return b.model(*family(b))


def images(count=26):
    pixels = np.random.default_rng(0).integers(0, 256, (count, 1, 3, 16, 16))
    arrays = np.float32((pixels - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1)))
    return [Sample(f"{number}.png", {"x0": x}) for number, x in enumerate(arrays)]


def quantized(model, samples, stats=None, **settings):
    store = stats and StatsFile(stats, model)
    settings = Settings(normalisations=NORMALISATIONS, stats=store, **settings)
    result = Quantizer(model, iter(samples), len(samples), settings).best
    return ir.to_proto(result.model).SerializeToString()


def forbid_a_pass(monkeypatch):
    observe = Observer.observe

    def only_for_drift(self, *args):
        assert not self._request.channels
        return observe(self, *args)

    monkeypatch.setattr(Observer, "observe", only_for_drift)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "net.stats"
    assert quantized(network(), images(), stats=path) == quantized(network(), images())
    return path


@pytest.mark.parametrize(
    "settings",
    [
        {"profile": PROFILES["litert"]},
        {"profile": PROFILES["c"], "effort": "fast"},
        {"profile": Profile().with_integer_io(), "ranges": "minmax"},
        {"keep_float": ("Conv2", "Sigmoid*")},
        {"effort": "best"},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_reuse_gives_the_bytes_of_a_run_without_it(saved, settings, monkeypatch):
    wanted, before = quantized(network(), images(), **settings), saved.read_bytes()
    forbid_a_pass(monkeypatch)
    moved = [Sample(f"elsewhere/{sample.name}", sample.inputs, 3) for sample in images()]
    assert quantized(network(), moved, stats=saved, **settings) == wanted
    assert saved.read_bytes() == before


@pytest.mark.parametrize("family", [networks.u_net, networks.shufflenet])
def test_every_kind_of_layer_and_histograms_are_stored(family, tmp_path, monkeypatch):
    settings = {"stats": tmp_path / "s", "ranges": "percentile"}
    narrow = quantized(network(family), images(4), keep_float=("Conv2",), **settings)
    wanted = quantized(network(family), images(4), ranges="percentile")
    forbid_a_pass(monkeypatch)
    assert quantized(network(family), images(4), **settings) == wanted != narrow


def test_what_differs_is_named(saved):
    model, samples = network(), images()
    with pytest.raises(CalibrationError, match=r"net\.stats .* from 26 samples, .* has 25"):
        quantized(model, samples[1:], stats=saved)
    with pytest.raises(CalibrationError, match=r"preprocessing differs \(it was none, now .*mean"):
        StatsFile(saved, model).use_preprocessing('{"mean": [0], "std": [1], "shape": []}')
    samples[3].inputs["x0"][0, 0, 0, 0] += 1  # one that is held back
    with pytest.raises(CalibrationError, match="images differ, in their content"):
        quantized(model, samples, stats=saved)
    weights = model.graph[0].inputs[1]
    weights.const_value = ir.tensor(np.nextafter(weights.const_value.numpy(), 9), name=weights.name)
    with pytest.raises(CalibrationError, match="the model differs"):
        quantized(model, images(), stats=saved)


def test_another_bias_shows_in_the_values(saved):
    model = network()
    bias = model.graph[0].inputs[2]
    bias.const_value = ir.tensor(bias.const_value.numpy() + 0.01, name=bias.name)
    with pytest.raises(CalibrationError, match="the model differs, as the values of"):
        quantized(model, images(), stats=saved)


@pytest.mark.parametrize("settings", [{}, {"effort": "fast", "ranges": "mse"}])
def test_what_a_file_lacks_is_measured_again(tmp_path, settings):
    quantized(network(), images(2), stats=tmp_path / "s", effort="fast")
    before = (tmp_path / "s").read_bytes()
    wanted = quantized(network(), images(2), **settings)
    assert quantized(network(), images(2), stats=tmp_path / "s", **settings) == wanted
    assert (tmp_path / "s").read_bytes() == before


def test_the_preprocessing_that_a_file_records_is_used_again(tmp_path):
    model, folder = write_cnn(tmp_path / "net.onnx"), write_pictures(tmp_path / "in", ["a.png"])
    options = {"stats": tmp_path / "net.stats", "explain": False}
    quantize(model, folder, mean=100, std=50, resize="stretch", effort="fast", **options)
    report = quantize(model, folder, **options).report.to_dict()
    used = report["preprocessing"]
    assert (used["mean"][0], used["std"][0], used["resize"]) == (100, 50, "stretch")
    assert used["why"]["normalisation"] == "recorded in net.stats"
    assert any("(spreads, effects, covariances)" in text for text in report["warnings"])
    only_the_change = r'preprocessing differs \(it was {"mean": [^:]*100.*, now {"mean": [^:]*}\)'
    with pytest.raises(CalibrationError, match=only_the_change):
        quantize(model, folder, mean=90, std=50, **options)


def reuse_small(path, **settings):
    model, samples = small_model(), small_samples()
    store = path and StatsFile(path, model)
    return calibrate(model, samples, len(samples), Settings(stats=store, **settings))


@pytest.mark.parametrize("settings", [{}, {"ranges": "mse"}])
def test_a_version_1_file_still_opens(settings, tmp_path, monkeypatch):
    theirs = reuse_small(None, **settings).planner.statistics
    monkeypatch.setattr("eightfold.calib.observer.backpropagate", lambda *_: pytest.fail("again"))
    ours = reuse_small(Path(shutil.copy(VERSION_1, tmp_path)), **settings).planner.statistics
    assert ours.samples == theirs.samples
    assert theirs.means and theirs.extremes
    for name, mean in theirs.means.items():
        np.testing.assert_allclose(ours.means[name].value, mean.value, atol=1e-5)
    for name, extremes in theirs.extremes.items():
        assert ours.extremes[name].range == pytest.approx(extremes.range, abs=1e-5)
    assert ours.effects.keys() == theirs.effects.keys()
    assert ours.spreads.keys() == theirs.spreads.keys()
    assert ours.histograms.keys() == theirs.histograms.keys()
    assert ours.covariances.keys() == theirs.covariances.keys()


def test_version_1_s_bands_of_a_covariance():
    shapes = [array.shape for array in Covariance(2, 400).arrays]
    assert shapes == [(2, 400, 1), (2, 1, 1), (2, 384, 384), (2, 16, 400)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "not a statistics file"),
        (lambda data: b"my notes\n", "not a statistics file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: data[:9], "cut off in its header"),
        (lambda data: data[:90], "cut off in its header"),
        (lambda data: data[:-1], "cut off, at"),
        (lambda data: data + b"\n", "1 bytes too many"),
        (lambda data: data.replace(b"\n", b"\r\n"), "copying it as text"),
        (lambda data: data.replace(b" 1\n", b" 3\n", 1), "format version 3"),
        (lambda data: data.replace(b"origin", b"orifin"), "header does not match its checksum"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "covariances of .* their checksum"),
        (lambda data: data[:23] + b"\xff" * 8, "over the limit"),
        (lambda data: framed(b"[" * 10**5), "header is not valid"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(change, message, tmp_path):
    path, data = tmp_path / "bad.stats", change(VERSION_1.read_bytes())
    path.write_bytes(data)
    with pytest.raises((CalibrationError, ModelError), match=rf"bad\.stats.*{message}"):
        reuse_small(path)
    assert path.read_bytes() == data


def test_a_place_that_cannot_be_written_is_found_before_the_pass(tmp_path, monkeypatch):
    forbid_a_pass(monkeypatch)
    with pytest.raises(ModelError, match="cannot write"):
        reuse_small(tmp_path / "absent" / "s")
    with pytest.raises(CalibrationError, match="not a statistics file"):
        reuse_small(tmp_path)


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        reuse_small(tmp_path / "s")
    assert not list(tmp_path.iterdir())


def test_a_file_without_the_tensors_that_could_not_be_measured_serves_only_its_own_run(tmp_path):
    b = networks.FloatBuilder()
    x = b.node("Log", b.layer(b.image(), 3, 4, then="Relu"))
    x = b.node("Conv", x, np.ones((4, 4, 1, 1), np.float32))
    model = simplify(b.model(b.layer(b.node("Exp", x), 4, 2)))
    settings = {"stats": tmp_path / "s", "effort": "fast"}
    kept = (name_of(model.graph[3]),)
    first = quantized(model, images(2), keep_float=kept, **settings)
    assert quantized(model, images(2), keep_float=kept, **settings) == first
    with pytest.raises(CalibrationError, match="NaN or infinite"):
        quantized(model, images(2), **settings)


def test_a_layer_that_now_reads_other_values_loses_its_covariance(tmp_path, monkeypatch):
    def normalised_head(b):
        x = b.node("GlobalAveragePool", b.layer(b.image(), 3, 8, then="Relu"))
        x = b.node("Relu", b.dense(b.node("Flatten", x), 8, 8))
        return [b.dense(b.batch_norm(x, 8), 8, 5)]

    def covariances():
        settings = Settings(stats=StatsFile(tmp_path / "old.stats", model))
        return calibrate(simplify(model), images(), 26, settings).planner.statistics.covariances

    model = network(normalised_head)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(passes, "fold_batch_norm_forwards", lambda _: False)
        before = covariances()
    assert before.keys() - covariances().keys() == {model.graph.outputs[0].name}
