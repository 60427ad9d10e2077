import numpy as np
import pytest

from eightfold.quant import load_model
from eightfold.quant.formats.importers.recipe import read_network
from eightfold.runtime import FloatExecutor, ModelError
from support.litert import Net, assert_agrees

ADD = """# a comment
operand { name: "x" type: FLOAT32 shape: { dim: 1000 } }
operand { name: "c", type: FLOAT32, shape { dim: 1000 }, filler { FILLER } }
operand { name: "y" type: FLOAT32 shape { dim: 1000 } }
operation { type: "Add" input: "x" input: "c" output: "y" add_options { activation: NONE } }
input: "x" output: "y"
"""
CONSTANT = ADD.replace("FILLER", 'tag: "constant" arg: "2"')


def written(folder, text):
    (folder / "m.recipe").write_text(text, encoding="utf-8", newline="")
    return folder / "m.recipe"


def filled(folder, text):
    return FloatExecutor(load_model(written(folder, text))).run({"x": np.zeros(1000, "f4")})["y"]


def as_tflite(network, path):
    """The file that tflchef would cook, with the zero biases that LiteRT insists on."""
    net, numbers = Net(), {None: -1}
    for operator in network.operators:
        for tensor in (*operator.inputs, *operator.outputs):
            if tensor not in numbers:
                stored = tensor.encoding
                grid = stored and (stored.scale, stored.zero_point, stored.axis or 0)
                numbers[tensor] = net.tensor(tensor.shape, tensor.dtype, tensor.data, grid)
        inputs = [numbers[tensor] for tensor in operator.inputs]
        if operator.kind.endswith("CONV_2D") and inputs[2:] in ([], [-1]):
            inputs[2:] = [np.zeros(operator.outputs[0].shape[-1], "f4")]
        elif len(inputs) == 3 and operator.inputs[2] and operator.inputs[1].encoding:
            bias = net.graph.tensors[inputs[2]]
            scale = operator.inputs[0].encoding.scale * operator.inputs[1].encoding.scale
            bias.quantization = net.graph.tensors[net.tensor(grid=(scale, 0, 0))].quantization
        if operator.kind == "PADV2":  # the public recipe's fill is an integer
            inputs[2] = operator.inputs[2].data.astype("f4")
        options = dict(operator.options)
        if operator.kind == "RESHAPE" and len(inputs) == 1:
            options.setdefault("new_shape", operator.outputs[0].shape)
        net.op(operator.kind, *inputs, out=[numbers[t] for t in operator.outputs], **options)
    net.graph.inputs = [numbers[tensor] for tensor in network.inputs]
    return net.save(path, *(numbers[tensor] for tensor in network.outputs))


def test_public_recipes_agree_with_litert_and_with_their_declared_shapes(shared, tmp_path):
    paths = sorted(shared.glob("formats/*/**/*.recipe"))
    assert len(paths) > 90
    for path in paths:
        model, network = load_model(path), read_network(path)
        try:
            assert_agrees(model, as_tflite(network, tmp_path / "m.tflite"))
            for value, tensor in zip(model.graph.outputs, network.outputs, strict=True):
                assert [dim if isinstance(dim, int) else -1 for dim in value.shape] == tensor.shape
        except Exception as error:
            error.add_note(path.name)
            raise


def test_too_few_explicit_values_are_padded_with_zeros(tmp_path):
    values = filled(tmp_path, ADD.replace("FILLER", 'tag: "explicit" arg: "1.5" arg: "-2"'))
    assert values.tolist() == [1.5, -2] + [0] * 998


def test_gaussian_fillers_are_seeded(tmp_path):
    text = ADD.replace("FILLER", 'tag: "gaussian" arg: "3" arg: "0.5"')
    values = filled(tmp_path, text)
    assert (values.mean(), values.std()) == pytest.approx((3, 0.5), abs=0.05)
    assert np.array_equal(values, filled(tmp_path, text))


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    assert filled(tmp_path, "\ufeff" + CONSTANT.replace("\n", "\r\n")).tolist() == [2] * 1000


def test_options_take_the_recipe_s_defaults_and_not_the_flatbuffer_s(tmp_path):
    text = """
    operand { name: "x" shape { dim: 1 dim: 1 dim: 3 dim: 1 } }
    operand { name: "pooled" } operand { name: "y" }
    operation { type: "MaxPool2D" input: "x" output: "pooled"
                maxpool2d_options { filter_width: 2 } }
    operation { type: "LeakyRelu" input: "pooled" output: "y" leaky_relu_options {} }
    input: "x" output: "y"
    """
    x = np.array([-5, -10, 1], "f4").reshape(1, 1, 3, 1)
    y = FloatExecutor(load_model(written(tmp_path, text))).run({"x": x})["y"]
    assert y.ravel().tolist() == [-1, 1]


def test_weights_that_are_inputs_can_be_bound(shared):
    path = shared / "formats/public/recipe/FullyConnected_002.recipe"
    weight, x = np.arange(8, dtype="f4").reshape(2, 4), np.ones((1, 1, 1, 4), "f4")
    model = load_model(path, weights={"weight": weight})
    assert FloatExecutor(model).run({"in": x})["out"].tolist() == [[6, 22]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Add"', '"SVDF" svdf_options { rank: 1 }', "not supported: SVDF"),
        ("activation:", "activatoin:", '5:.*no field named "activatoin"'),
        ('input: "c"', 'input: "d"', "'d', but has no operand"),
        ('name: "y"', 'name: "x"', "operand 'x': it is declared twice"),
        ('"constant"', '"uniform"', "operand 'c': the filler 'uniform' is unknown"),
        ('"2"', '"1e99"', "operand 'c' is malformed.*overflow"),
        ('"2"', '"two"', "operand 'c' is malformed.*two"),
        ("dim: 1000 },", "dim: 999 },", r"operator 0 \(ADD, 'y'\) is malformed"),
        ("dim: 1000 },", "dim: 99999 dim: 99999 },", "over the limit"),
        ('} }\ninput: "x" output: "y"\n', "", "incomplete"),
        ('input: "x" output: "y"\n', 'input: "x"', "no outputs"),
        ("# a comment", "deep { " * 5000, "incomplete or not a recipe"),
    ],
)
def test_refusals_name_the_cause(tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        load_model(written(tmp_path, CONSTANT.replace(old, new)))
