"""What Ultralytics, Hugging Face and timm say of a model."""

import json
import zipfile

import onnx
import pytest

from eightfold.datasets import DataError
from eightfold.quant import evaluate, load_model, quantize, save_model
from eightfold.quant.formats.common.metadata import PREPROCESSING_KEY
from eightfold.quant.inputs.feeding import plan_feeding
from eightfold.quant.inputs.preprocessing import DataOptions
from eightfold.runtime import ModelError
from support.commands import tiny_cnn, write_cnn
from support.pictures import write_pictures

OPEN = ("n", 3, "h", "w")
NAMES = {0: "ant", 1: "sea lion", 2: "no", 3: "elk"}
ULTRALYTICS = {"task": "detect", "stride": 32, "imgsz": [90, 64], "names": NAMES}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def fed(path, **options):
    feeder, _ = plan_feeding(load_model(path), DataOptions(**options), 1)
    return feeder.preprocessing, feeder.classes


def texts(metadata):
    return {key: str(value) for key, value in metadata.items()}


def test_ultralytics_metadata(tmp_path):
    write_cnn(tmp_path / "m.onnx", shape=OPEN, classes=None, metadata=texts(ULTRALYTICS))
    chosen, _ = fed(tmp_path / "m.onnx")
    assert (chosen.mean, chosen.std, chosen.bgr) == ((0,) * 3, (255,) * 3, False)
    assert (chosen.resize, chosen.pad_value, chosen.interpolation) == ("letterbox", 114, "opencv")
    assert chosen.input.shape == (None, 3, 96, 64)


@pytest.mark.parametrize("kind", [{"head": "RTDETRDecoder"}, {"task": "depth"}])
def test_what_ultralytics_stretches_though_its_ir_says_letterbox(tmp_path, kind):
    info = {"model_info.model_type": "YOLO", "model_info.resize_type": "fit_to_window_letterbox"}
    write_cnn(tmp_path / "m.onnx", classes=None, metadata=texts(ULTRALYTICS | kind | info))
    assert fed(tmp_path / "m.onnx")[0].resize == "stretch"


def test_an_export_that_leaves_even_the_channels_open(tmp_path):
    model = tiny_cnn(shape=OPEN, input_type=onnx.TensorProto.DOUBLE)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "num_channels"
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": 32}))
    assert fed(tmp_path / "m.onnx")[0].input.shape == (None, 3, 32, 32)


def test_normalisation_in_the_graph_outranks_a_family_s(tmp_path):
    write_cnn(tmp_path / "m.onnx", opening=[("Div", 255)], metadata=texts(ULTRALYTICS))
    assert fed(tmp_path / "m.onnx")[0].std == (1,) * 3


@pytest.mark.parametrize("name", ["m.xml", "m.tflite"])
def test_ultralytics_metadata_beside_or_behind_the_model(tmp_path, name):
    write_cnn(tmp_path / "m.onnx")
    save_model(load_model(tmp_path / "m.onnx"), tmp_path / name)
    text = json.dumps(ULTRALYTICS | {"task": "classify"})  # which is YAML too
    if name == "m.xml":
        (tmp_path / "metadata.yaml").write_text(text)
    else:
        with zipfile.ZipFile(tmp_path / name, "a") as archive:
            archive.writestr("metadata.json", text)
    chosen, classes = fed(tmp_path / name)
    assert (chosen.std, chosen.resize, chosen.crop_fraction) == ((255,) * 3, "crop", 1)
    assert classes.names == tuple(NAMES.values())


def test_a_head_that_is_given_tells_the_family_too(tmp_path):
    write_cnn(tmp_path / "m.onnx", shape=OPEN, classes=None)
    chosen, _ = fed(tmp_path / "m.onnx", boxes="yolov8")
    assert (chosen.std, chosen.input.shape[2:]) == ((255,) * 3, (640, 640))


def test_a_yolox_is_known_by_its_head(shared):
    chosen, _ = fed(shared / "modern" / "yolox_nano.onnx")
    assert (chosen.mean, chosen.std, chosen.bgr) == ((0,) * 3, (1,) * 3, True)
    assert (chosen.resize, chosen.pad_value) == ("letterbox-corner", 114)


@pytest.mark.parametrize(
    ("config", "side", "scaled"),
    [
        ({"size": 224}, 224, (224, 224)),
        (
            {"size": {"shortest_edge": 232}, "crop_size": {"height": 224, "width": 224}},
            224,
            (464, 232),
        ),
        ({"size": 224, "crop_pct": 0.9}, 224, (496, 248)),
        (
            {"size": 256, "crop_size": 224, "feature_extractor_type": "DeiTFeatureExtractor"},
            224,
            (256, 256),
        ),
        (
            {"size": 384, "crop_pct": 0.9, "image_processor_type": "ConvNextImageProcessor"},
            384,
            (384, 384),
        ),
    ],
)
def test_a_hugging_face_repository(tmp_path, config, side, scaled):
    (tmp_path / "onnx").mkdir()
    write_cnn(tmp_path / "onnx" / "model.onnx", shape=OPEN)
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps(config | HALVES | {"resample": 3})
    )
    (tmp_path / "config.json").write_text(json.dumps({"id2label": NAMES}))
    chosen, classes = fed(tmp_path / "onnx" / "model.onnx")
    assert (chosen.mean, chosen.std, chosen.interpolation) == (
        (127.5,) * 3,
        (127.5,) * 3,
        "bicubic",
    )
    assert (chosen.input.shape[2:], chosen.placement(600, 300).size) == ((side, side), scaled)
    assert classes.names == ("ant", "sea_lion", "no", "elk")


def test_a_timm_config_and_the_flags_above_it(tmp_path):
    write_cnn(tmp_path / "m.onnx", shape=OPEN)
    config = {"mean": [0.4, 0.5, 0.6], "std": [0.2] * 3, "input_size": [3, 40, 40], "crop_pct": 0.9}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": config}))
    chosen, _ = fed(tmp_path / "m.onnx")
    assert (chosen.mean, chosen.std) == ((102, 127.5, 153), (51,) * 3)
    assert (chosen.input.shape[2:], chosen.crop_fraction) == ((40, 40), 0.9)
    assert fed(tmp_path / "m.onnx", resize="stretch")[0].crop_fraction == 1


def test_somebody_else_s_config_is_passed_over_and_a_broken_one_named(tmp_path):
    write_cnn(tmp_path / "m.onnx")
    wanted = fed(tmp_path / "m.onnx")
    for text in ("// mine", "[1]", '{"mean": 3, "id2label": 7}'):
        (tmp_path / "config.json").write_text(text)
        assert fed(tmp_path / "m.onnx") == wanted
    for text in ('{"size": ', '{"size": "big"}'):
        (tmp_path / "preprocessor_config.json").write_text(text)
        with pytest.raises(ModelError, match=r"preprocessor_config\.json"):
            fed(tmp_path / "m.onnx")


def test_the_resizing_flags_stay_with_the_model_and_its_statistics(tmp_path):
    model, images = tmp_path / "m.onnx", tmp_path / "images"
    write_cnn(model)
    write_pictures(images, ["a.png", "b.png"])
    quick = {"effort": "fast", "explain": False, "stats": tmp_path / "m.stats"}
    first = quantize(model, images, interpolation="opencv", crop_fraction=0.5, **quick).report
    again = quantize(model, images, **quick)
    for report in (first, again.report, evaluate(model, again.model, images, explain=False)):
        used = report.to_dict()["preprocessing"]
        assert (used["interpolation"], used["crop_fraction"]) == ("opencv", 0.5)


def test_a_crop_that_an_older_version_stored_is_kept(tmp_path):
    old = {"mean": [0] * 3, "std": [1] * 3, "resize": "crop", "bgr": False, "pad_value": 0}
    metadata = {PREPROCESSING_KEY: json.dumps(old | {"shape": [1, 3, 224, 224]})}
    write_cnn(tmp_path / "m.onnx", shape=OPEN, metadata=metadata)
    for options in ({}, {"resize": "crop"}):
        assert fed(tmp_path / "m.onnx", **options)[0].placement(526, 352).size == (383, 256)


@pytest.mark.parametrize(
    "options", [{"crop_fraction": 87.5}, {"pad_value": 0.5}, {"interpolation": "area"}]
)
def test_a_value_out_of_range_is_refused(tmp_path, options):
    write_cnn(tmp_path / "m.onnx")
    with pytest.raises(DataError, match=str(*options.values())):
        fed(tmp_path / "m.onnx", **options)
