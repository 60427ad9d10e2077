"""Metadata for OpenVINO's Model API means here what it does in that package."""

import cv2
import numpy as np
import onnx
import openvino
import pytest
from model_api.adapters import ONNXRuntimeAdapter, OpenvinoAdapter
from model_api.models import SegmentationModel
from onnx import TensorProto, helper
from PIL import Image

from eightfold.quant import load_model, quantize, save_model
from eightfold.quant.inputs.feeding import plan_feeding
from eightfold.quant.inputs.preprocessing import DataOptions
from eightfold.runtime import Session
from support.commands import tiny_cnn
from support.pictures import write_pictures

SCALED = {"mean_values": "10 20 30", "scale_values": "50 60 70"}
UNIT = {"intensity_mode": "scale_to_unit", "mean_values": ".4 .5 .6", "scale_values": ".2 .3 .4"}
WINDOW = {"intensity_mode": "window", "intensity_window_center": 99, "intensity_window_width": 80}
RANGE = {"intensity_mode": "range_scale", "intensity_scale_factor": 2, "intensity_max_value": 300}
CASES = [
    SCALED,
    SCALED | {"reverse_input_channels": "True"},
    SCALED | {"reverse_input_channels": "False", "resize_type": "fit_to_window"},
    {"mean_values": "", "scale_values": "", "resize_type": "crop"},
    {"resize_type": "fit_to_window_letterbox", "pad_value": 114, "reverse_input_channels": "YES"},
    {"model_type": "Classification"},
    UNIT,
    UNIT | {"intensity_max_value": 200, "reverse_input_channels": "True"},
    UNIT | WINDOW,
    RANGE | {"intensity_min_value": 40},
]


def spaced(info):
    return {f"model_info {key}": str(value) for key, value in info.items()}


def write_negation(path, info, shape=(1, 3, 32, 32)):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negation", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, spaced(info))
    onnx.save(model, path)
    return path


@pytest.fixture
def photo(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (48, 96, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def ours(path, photo):
    return plan_feeding(load_model(path), DataOptions(), 1)[0].preprocessing.load(photo)


def theirs(path, photo, adapter=None):
    """The first output. On OpenVINO, the package builds its preprocessing into the graph."""
    config = {"INFERENCE_PRECISION_HINT": "f32"}
    adapter = adapter or OpenvinoAdapter(openvino.Core(), str(path), plugin_config=config)
    model = SegmentationModel(adapter, preload=True)
    inputs = model.base_preprocess(cv2.imread(photo))[0]
    return next(iter(model.infer_sync(inputs).values()))


@pytest.mark.parametrize("info", CASES)
def test_a_picture_is_fed_as_the_package_feeds_it(tmp_path, photo, info):
    path = write_negation(tmp_path / "m.onnx", info)
    fed = ours(path, photo)
    np.testing.assert_allclose(fed, -theirs(path, photo, ONNXRuntimeAdapter(str(path))), atol=1e-4)
    save_model(load_model(path), tmp_path / "m.xml")
    np.testing.assert_array_equal(ours(tmp_path / "m.xml", photo), fed)
    level = np.diff(np.unique(fed[0, 0])).min() * 2  # its own resampling rounds differently
    np.testing.assert_allclose(fed, -theirs(tmp_path / "m.xml", photo), atol=level)


@pytest.mark.parametrize("mode", ["CUBIC", "NEAREST"])
def test_its_other_interpolations(tmp_path, photo, mode):
    path = write_negation(tmp_path / "m.onnx", {"interpolation_mode": mode})
    wanted = -theirs(path, photo, ONNXRuntimeAdapter(str(path)))
    np.testing.assert_allclose(ours(path, photo), wanted, atol=1)


@pytest.mark.parametrize("shape", [(1, 3, 16, 40), (1, 3, 40, 16)])
def test_an_oblong_crop(tmp_path, photo, shape):
    path = write_negation(tmp_path / "m.onnx", {"resize_type": "crop", **SCALED}, shape)
    wanted = -theirs(path, photo, ONNXRuntimeAdapter(str(path)))
    np.testing.assert_allclose(ours(path, photo), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("info", "options", "name"),
    [
        (SCALED, {"io": "uint8"}, "m.xml"),
        (UNIT | WINDOW, {"io": "uint8"}, "m.xml"),
        ({"scale_values": "255 255 255"}, {"io": "uint8"}, "m.onnx"),
        (UNIT, {"mean": (90, 60, 30), "std": 70, "bgr": False}, "m.onnx"),
        (SCALED, {"resize": "letterbox", "pad_value": 200}, "m.xml"),
    ],
)
def test_the_package_feeds_a_written_file_as_it_was_calibrated(
    tmp_path, photo, info, options, name
):
    write_pictures(tmp_path, ["b.png", "c.png"])
    onnx.save(tiny_cnn(classes=None, metadata=spaced(info)), tmp_path / "float.onnx")
    path = tmp_path / name
    quantize(
        tmp_path / "float.onnx", tmp_path, output=path, effort="fast", explain=False, **options
    )
    wanted = Session(load_model(path)).run({"x": ours(path, photo)})["y"].astype(float)
    assert np.abs(theirs(path, photo) - wanted).mean() < 0.02 * wanted.std()


def test_a_scaling_that_is_not_followed_is_named(tmp_path):
    path = write_negation(tmp_path / "m.onnx", {"intensity_mode": "percentile"})
    assert "percentile" in plan_feeding(load_model(path), DataOptions(), 1)[1].warnings[0]
    assert not plan_feeding(load_model(path), DataOptions(std=9), 1)[1].warnings
