import numpy as np
import onnx
import onnx_ir as ir
import pytest
from ai_edge_litert import schema_py_generated as litert_schema
from PIL import Image

from eightfold.quant import load_model, save_model
from eightfold.quant.formats.tflite import schema
from eightfold.runtime import ModelError
from eightfold.runtime.graph.foreign import runnable
from support import litert
from support.litert import Net, assert_agrees, run_litert

MOBILENET = "formats/public/tflite/mobilenet_v1_0.25_224_quant.tflite"
DEEP_INTEGER_MODELS = ("mobilenet_v1_0.25_224_quant", "person_detect")
ONES = np.ones((2, 1, 1, 3), "f4")


def conv(net, x, **options):
    return net.op("CONV_2D", x, ONES, [0.0, 1.0], **{"stride_h": 1, "stride_w": 1, **options})


def test_our_enums_are_litert_s():
    for number, name in enumerate(schema.BUILTINS):
        assert getattr(litert_schema.BuiltinOperator, name) == number
    for enum in ("BuiltinOptions", "TensorType", "Padding", "MirrorPadMode"):
        for number, name in schema.ENUMS[enum].items():
            assert getattr(getattr(litert_schema, enum), name) == number


def test_public_and_wild_files_agree_with_litert_and_keep_their_interface(shared):
    paths = [*shared.glob("formats/public/tflite/*.tflite"), *shared.glob("wild/*.tflite")]
    assert len(paths) == 17
    for path in paths:
        model, graph = load_model(path), litert.unpack(path).subgraphs[0]
        onnx.checker.check_model(ir.to_proto(model), full_check=True)
        ours = [*model.graph.inputs, *model.graph.outputs]
        for value, index in zip(ours, [*graph.inputs, *graph.outputs], strict=True):
            tensor = graph.tensors[index]
            shape = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
            assert value.name == tensor.name.decode()
            assert [dim if isinstance(dim, int) else -1 for dim in value.shape] == list(shape)
        for node in (node for node in model.graph if node.op_type == "Transpose"):
            assert node.inputs[0] in ours or node.outputs[0] in ours, path.name
        if path.stem not in DEEP_INTEGER_MODELS:
            assert_agrees(model, path)


@pytest.mark.parametrize("name", DEEP_INTEGER_MODELS)
def test_deep_integer_models_differ_from_litert_no_more_than_its_own_kernels(
    shared, tmp_path, name
):
    path = shared / f"formats/public/tflite/{name}.tflite"
    mended = litert.unpack(path)  # LiteRT refuses person_detect's 1-D biases on axis 3
    for tensor in mended.subgraphs[0].tensors:
        if len(tensor.shape) == 1 and tensor.quantization:
            tensor.quantization.quantizedDimension = 0
    oracle, model = litert.save(mended, tmp_path / "m.tflite"), load_model(path)
    (value,) = model.graph.inputs
    images = []
    for photograph in sorted(shared.glob("scenes/test/*"))[:4]:
        picture = Image.open(photograph).convert("RGB" if value.shape[3] == 3 else "L")
        pixels = np.asarray(picture.resize(value.shape[1:3]), int).reshape(value.shape.numpy())
        images.append((pixels + np.iinfo(value.dtype.numpy()).min).astype(value.dtype.numpy()))
    assert len(images) == 4
    results = [[run_litert(oracle, [x], k)[0] for x in images] for k in ("AUTO", "BUILTIN_REF")]
    spread = np.abs(np.subtract(*results, dtype=int)).max()
    for image in images:
        assert_agrees(model, oracle, {value.name: image}, steps=spread + 1, kernels="AUTO")


def test_normalisation_and_labels_are_read_and_survive_conversion(shared, tmp_path):
    save_model(load_model(shared / MOBILENET), tmp_path / "m.onnx")
    found = load_model(tmp_path / "m.onnx").metadata_props
    assert found["model_info.mean_values"] == found["model_info.scale_values"] == "127.5"
    labels = found["model_info.labels"].split()
    assert (len(labels), labels[0], labels[3]) == (1001, "background", "great_white_shark")
    assert found["tflite.author"] == "TensorFlow"


def test_a_file_cut_inside_its_labels_is_incomplete(shared, tmp_path):
    (tmp_path / "m.tflite").write_bytes((shared / MOBILENET).read_bytes()[:-100])
    with pytest.raises(ModelError, match=r"incomplete.*labels\.txt"):
        load_model(tmp_path / "m.tflite")


def test_a_file_whose_archive_was_dropped_keeps_its_normalisation(shared, tmp_path):
    path = litert.save(litert.unpack(shared / MOBILENET), tmp_path / "m.tflite")
    found = load_model(path).metadata_props
    assert "model_info.mean_values" in found
    assert "model_info.labels" not in found


def test_a_cut_off_file_is_incomplete(shared, tmp_path):
    whole = (shared / "formats/public/tflite/conv_fc_mnist.tflite").read_bytes()
    for length in np.linspace(8, len(whole) - 16, 40, dtype=int):
        (tmp_path / "m.tflite").write_bytes(whole[:length])
        with pytest.raises(ModelError, match="incomplete"):
            load_model(tmp_path / "m.tflite")


@pytest.mark.parametrize("name", ["branching_conv_fc", "hello_world_int8", "mobilenet_like_model"])
def test_a_damaged_file_loads_or_is_a_model_error(shared, tmp_path, name):
    whole = np.fromfile(shared / f"formats/public/tflite/{name}.tflite", np.uint8)
    random, refused = np.random.default_rng(0), 0
    for _ in range(100):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=3)] = random.choice([0, 1, 7, 127, 255], 3)
        damaged.tofile(tmp_path / "m.tflite")
        try:
            load_model(tmp_path / "m.tflite")
        except ModelError:
            refused += 1
    assert 0 < refused < 100


def test_a_trailing_custom_operator_is_carried_along(tmp_path):
    net = Net()
    boxes = net.op("RESHAPE", conv(net, net.input((1, 4, 4, 3))), [1, 8, 4])
    before_it = net.save(tmp_path / "cut.tflite", boxes)
    outputs = [net.tensor(name=f"detections:{index}") for index in range(2)]
    net.op("TFLite_Detection_PostProcess", boxes, ONES, out=outputs, custom=b"\x01\xff")
    save_model(load_model(net.save(tmp_path / "m.tflite", *outputs)), tmp_path / "m.onnx")
    model = load_model(tmp_path / "m.onnx")
    last = model.graph[-1]
    assert (last.domain, last.op_type) == ("org.tflite", "TFLite_Detection_PostProcess")
    assert last.attributes["custom_options"].value.tobytes() == b"\x01\xff"
    assert [value.name for value in model.graph.outputs] == ["detections:0", "detections:1"]
    assert_agrees(runnable(model), before_it)


def test_repeated_names_and_pass_through_outputs(tmp_path):
    net = Net()
    a, b = (net.input((2, 3), name="same") for _ in range(2))
    difference = net.op("SUB", a, b, out=net.tensor(name=""))
    path = net.save(tmp_path / "m.tflite", difference, b, net.op("TRANSPOSE", a, [0, 1]))
    assert_agrees(load_model(path), path)


REFUSED = {
    r"not supported: CUMSUM, LSTM": lambda net, x: net.op("LSTM", net.op("CUMSUM", x)),
    r"custom operator FlexErf feeds a CONV_2D": lambda net, x: conv(
        net, net.op("RELU", net.op("FlexErf", x, custom=b""))
    ),
    r"operator 0 \(CONV_2D.*stride": lambda net, x: conv(net, x, stride_w=0),
    r"operator 1 \(CONV_2D.*do not fit its 2 input": lambda net, x: conv(net, conv(net, x)),
    r"SIGN_BIT": lambda net, x: conv(net, x, activation="SIGN_BIT"),
    r"'lost' has no values": lambda net, x: net.op("ADD", x, net.tensor(name="lost")),
    r"over the limit": lambda net, x: net.op("RELU", x, out=net.tensor((2**20, 2**20))),
    r"17 axes": lambda net, x: net.op("RELU", x, out=net.tensor((1,) * 17)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_cause(tmp_path, message):
    net = Net()
    path = net.save(tmp_path / "m.tflite", REFUSED[message](net, net.input((1, 4, 4, 3))))
    with pytest.raises(ModelError, match=message):
        load_model(path)
