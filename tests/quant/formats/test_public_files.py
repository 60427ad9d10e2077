"""Other people's files: each converts both ways and agrees with its own runtime."""

import numpy as np
import onnx
import openvino
import pytest

from eightfold.quant import load_model, save_model
from eightfold.runtime import ModelError
from eightfold.runtime.graph.foreign import runnable
from support.oracles import (
    CORE,
    assert_close,
    random_inputs,
    run_float,
    run_onnxruntime,
    run_openvino,
)
from support.seeded_ir import with_seeded_weights

IR = "formats/public/openvino"


def check_both_ways(path, inputs, expected, folder, tolerance=1e-4):
    model = load_model(path)
    boundary = [
        (v.name, v.dtype, str(v.shape)) for v in (*model.graph.inputs, *model.graph.outputs)
    ]
    for name, run in ("out.xml", run_openvino), ("out.onnx", run_onnxruntime):
        save_model(model, folder / name)
        assert_close(run(folder / name, inputs), expected, tolerance)
        metadata, model = model.metadata_props, load_model(folder / name)
        ends = (*model.graph.inputs, *model.graph.outputs)
        assert [(v.name, v.dtype, str(v.shape)) for v in ends] == boundary
        assert model.metadata_props == metadata


def check_ir(path, folder, tolerance=1e-4):
    inputs = random_inputs(load_model(path))
    check_both_ways(path, inputs, run_openvino(path, inputs), folder, tolerance)
    before, after = CORE.read_model(path), CORE.read_model(folder / "out.xml")
    for old, new in zip(before.inputs + before.outputs, after.inputs + after.outputs, strict=True):
        assert old.get_names() <= new.get_names()


def test_ir_files(shared, tmp_path, subtests):
    paths = [*shared.glob(f"{IR}/*.xml"), *shared.glob(f"{IR}/converted/*.xml")]
    assert len(paths) == 11
    for path in [*paths, *shared.glob("wild/*.xml")]:
        with subtests.test(path.name):
            check_ir(path, tmp_path, 0.05 if "int8" in path.name else 1e-4)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("test_model_fp32", 1e-4), ("test_model_fp16", 2e-3), ("mobilenet_v2_1.0_224_i8", 0.2)],
)
def test_ir_files_with_seeded_weights(name, tolerance, shared, tmp_path):
    check_ir(
        with_seeded_weights(shared / IR / f"no-weights/{name}.xml", tmp_path), tmp_path, tolerance
    )


def test_an_ssd_with_prior_boxes(shared, tmp_path):
    path = with_seeded_weights(shared / IR / "no-weights/face-detection-adas-0001.xml", tmp_path)
    model = load_model(path)
    inputs = random_inputs(model)
    save_model(model, tmp_path / "out.xml")
    expected = run_openvino(path, inputs)
    assert expected[0][..., 2].max() > 0  # it detects something
    assert_close(run_openvino(tmp_path / "out.xml", inputs), expected)
    cut, original = runnable(model), CORE.read_model(path)
    ports = original.get_results()[0].input_value(0).get_node().input_values()[:2]
    heads = openvino.Model(ports, original.get_parameters())
    assert_close(run_float(cut, inputs), run_openvino(heads, inputs))


def test_onnx_text_files(shared, tmp_path, subtests):
    paths = [*shared.glob("formats/public/onnx-text/*"), *shared.glob("formats/samples/*.expect")]
    assert len(paths) == 20
    for path in paths:
        with subtests.test(path.name):
            if path.stem == "upsample_nearest_scale":  # has two scales for four axes
                with pytest.raises(ModelError, match="scales"):
                    load_model(path)
                continue
            inputs = random_inputs(load_model(path))
            expected = run_onnxruntime(onnx.load(path, "textproto"), inputs)
            check_both_ways(path, inputs, expected, tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "ch_PP-OCRv4_det_infer",
        "rapid_orientation",
        "selfie_segmentation_landscape",
        "version-RFB-320",
    ],
)
def test_wild_onnx_files_and_what_openvino_makes_of_them(name, shared, tmp_path):
    path = shared / "wild" / f"{name}.onnx"
    inputs = random_inputs(load_model(path), free_size=64)
    if "OCR" in name:  # answers noise with zeros
        inputs["x"][:] = 1
        inputs["x"][..., 24:40, 8:56] = (
            np.sign(np.random.default_rng(0).normal(size=(8, 24))).repeat(2, 0).repeat(2, 1)
        )
    expected = run_onnxruntime(path, inputs)
    assert expected[0].max() > 1e-3
    check_both_ways(path, inputs, expected, tmp_path, 1e-3)
    openvino.save_model(openvino.convert_model(path), tmp_path / "ov.xml", compress_to_fp16=False)
    assert_close(run_float(load_model(tmp_path / "ov.xml"), inputs), expected, 1e-3)
