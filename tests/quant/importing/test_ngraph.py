import json
import re

import numpy as np
import pytest

from eightfold.quant import load_model
from eightfold.runtime import FloatExecutor, ModelError
from support.ngraph import evaluate, function_of, seeded_parameters
from support.oracles import assert_close

SAMPLE = "formats/samples/tf_conv_mnist_nhwc.json"
VGG = "conv_bias"


def needed_by(path):
    try:
        load_model(path)
    except ModelError as error:
        return re.findall(r"^  (\w+):", str(error), re.MULTILINE)
    return []


def assert_agrees_with_numpy(path):
    function = function_of(path)
    arrays = seeded_parameters(function)
    expected = evaluate(function, arrays)
    model = load_model(path, {name: arrays.pop(name) for name in needed_by(path)})
    assert [value.name for value in model.graph.inputs] == list(arrays)
    actual = FloatExecutor(model).run(arrays)
    assert list(actual) == function["result"]
    assert all(np.isfinite(array).all() and array.any() for array in expected.values())
    assert_close(list(actual.values()), list(expected.values()))


def test_public_files_agree_with_numpy(shared):
    paths = [path for path in shared.glob("formats/public/ngraph/*.json") if path.stem != VGG]
    assert len(paths) == 11
    for path in paths:
        assert_agrees_with_numpy(path)


def test_vgg_agrees_with_numpy_at_a_smaller_size(shared, tmp_path):
    """As it stands it has 500 MB of weights, and a batch of 32 pictures of 224 pixels."""
    function = function_of(shared / f"formats/public/ngraph/{VGG}.json")
    smaller = {32: 2, 224: 32, 112: 16, 56: 8, 28: 4, 14: 2, 7: 1, 25088: 512, 4096: 40}
    for op in function["ops"]:
        for key in {"shape", "output_shape"} & set(op):
            op[key] = [smaller.get(size, size) for size in op[key]]
    (tmp_path / "m.json").write_text(json.dumps([function]))
    assert_agrees_with_numpy(tmp_path / "m.json")
    assert len(needed_by(shared / f"formats/public/ngraph/{VGG}.json")) == 22


def test_without_weights_the_message_lists_all_but_the_image(shared):
    assert needed_by(shared / SAMPLE) == [f"Parameter_{number}" for number in range(12)]
    with pytest.raises(ModelError, match=r"--weights(?s:.*)Parameter_10: float32 \[37632,10\]"):
        load_model(shared / SAMPLE)


def test_a_reshaped_bias_and_an_unused_label_are_listed_too(shared):
    path = shared / "formats/public/ngraph/mxnet_densenet121_inference.json"
    assert needed_by(path) == function_of(path)["parameters"][1:]


def test_an_npz_that_lacks_a_bias_is_told_so(shared, tmp_path):
    arrays = seeded_parameters(function_of(shared / SAMPLE))
    del arrays["Parameter_11"], arrays["Parameter_12"]
    np.savez(tmp_path / "w.npz", **arrays)
    with pytest.raises(ModelError, match=r"npz:\n  Parameter_11: float32 \[10\]$"):
        load_model(shared / SAMPLE, tmp_path / "w.npz")


def one_operator(folder, op, shapes, **fields):
    names = [f"p{index}" for index in range(len(shapes))]
    ops = [
        {"name": name, "op": "Parameter", "value_type": {"element_type": "float", "shape": shape}}
        for name, shape in zip(names, shapes, strict=True)
    ]
    ops.append({"name": "y", "op": op, "inputs": names, **fields})
    (folder / "m.json").write_text(json.dumps([{"ops": ops, "parameters": names, "result": ["y"]}]))
    return folder / "m.json"


IMAGE = [2, 3, 8, 7]
WINDOW = {"window_movement_strides": [2, 1], "padding_below": [1, 0], "padding_above": [2, 1]}
CONVOLUTION = {**WINDOW, "window_dilation_strides": [1, 2]}
BACKPROP = {f"{key}_forward": value for key, value in CONVOLUTION.items()}
POOL = {**WINDOW, "window_shape": [3, 2]}


@pytest.mark.parametrize(
    ("op", "shapes", "fields"),
    [
        ("Convolution", [IMAGE, [4, 3, 3, 2]], CONVOLUTION),
        (
            "ConvolutionBackpropData",
            [[4, 3, 2, 2], [2, 4, 5, 6]],
            {**BACKPROP, "data_batch_shape": IMAGE},
        ),
        ("AvgPool", [IMAGE], {**POOL, "include_padding_in_avg_computation": False}),
        ("AvgPool", [IMAGE], {**POOL, "include_padding_in_avg_computation": True}),
        ("MaxPool", [IMAGE], POOL),
        ("Dot", [IMAGE, [8, 7, 2, 5]], {"reduction_axes_count": 2}),
        ("Dot", [[3], [2]], {"reduction_axes_count": 0}),
        ("Softmax", [IMAGE], {"softmax_axes": [1, 3]}),
        ("Max", [IMAGE], {"reduction_axes": [0, 2]}),
        ("Broadcast", [[3, 7]], {"axes": [0, 2], "shape": IMAGE}),
        ("Pad", [[2, 3], []], {"padding_below": [1, 0], "padding_above": [0, 2]}),
        ("Clamp", [IMAGE], {"min": 0, "max": 0.1}),
    ],
)
def test_operators_agree_with_numpy(tmp_path, op, shapes, fields):
    assert_agrees_with_numpy(one_operator(tmp_path, op, shapes, **fields))


@pytest.mark.parametrize(("pad_type", "below", "above"), [(1, 1, 0), (2, 0, 1)])
def test_same_padding_of_a_dilated_convolution(tmp_path, pad_type, below, above):
    """nGraph works these pads out again, and also stores them."""
    pads = {"pad_type": pad_type, "padding_below": [below, 1], "padding_above": [above, 1]}
    shapes = [IMAGE, [4, 3, 3, 2]]
    assert_agrees_with_numpy(one_operator(tmp_path, "Convolution", shapes, **CONVOLUTION | pads))


@pytest.mark.parametrize(("fields", "quotient"), [({}, -4), ({"pythondiv": False}, -3)])
def test_integer_division_rounds_down_unless_told_not_to(tmp_path, fields, quotient):
    path = one_operator(tmp_path, "Divide", [[2], [2]], **fields)
    path.write_text(path.read_text().replace("float", "int32_t"))
    found = FloatExecutor(load_model(path)).run({"p0": np.int32([-7, 7]), "p1": np.int32([2, 2])})
    assert found["y"].tolist() == [quotient, 3]


@pytest.mark.parametrize(
    ("op", "shapes", "fields", "message"),
    [
        ("Lstm", [IMAGE], {}, "not supported: Lstm"),
        ("Add", [IMAGE, IMAGE], {"op_version": 1}, "not supported: Add v1"),
        ("BatchNorm", [[3], [3], IMAGE], {"eps": 1e-3}, "'y' .*training mode"),
        ("Convolution", [IMAGE, IMAGE], {"data_dilation_strides": [2, 2]}, "data_dilation_strides"),
        ("Convolution", [IMAGE, [4, 2, 3, 3]], CONVOLUTION, "do not fit"),
        ("Add", [[2, 3, 3], [3]], {"auto_broadcast": {"type": 2, "axis": 1}}, "from axis 1"),
        (
            "Pad",
            [[3], []],
            {"padding_below": [1], "padding_above": [1], "pad_mode": 3},
            "symmetric",
        ),
        ("MaxPool", [IMAGE], WINDOW, "'y' .*lacks 'window_shape'"),
        ("Relu", [IMAGE], {"inputs": ["later"]}, "'later', which nothing before it gives"),
        ("Clamp", [IMAGE], {"min": None, "max": 1}, "'y' .*malformed"),
        ("Relu", [[2**20, 2**20]], {}, "over the limit"),
        ("Reshape", [[2, 3]], {"input_order": [0, 1], "output_shape": [7]}, "cannot become"),
    ],
)
def test_refusals_name_the_cause(tmp_path, op, shapes, fields, message):
    with pytest.raises(ModelError, match=message):
        load_model(one_operator(tmp_path, op, shapes, **fields))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"ops": [', "incomplete or not JSON.*line 1"),
        ("[" * 100_000, "incomplete or not JSON"),
        ('{"architectures": []}', "not nGraph"),
        ('[{"name": "f"}]', "lacks 'ops'"),
    ],
    ids=["cut off", "nested", "other JSON", "no operators"],
)
def test_other_json_is_named_as_such(tmp_path, text, message):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path / "m.json")
