"""Damage that fuzz/native_graphs.py found, and its neighbours. Each ends in a ModelError."""

import numpy as np
import onnx
import pytest

from eightfold.runtime import ModelError, Session
from support.onnx_text import text_model
from support.qdq import QdqBuilder

ISAS = [None, "reference"]


def refuses(tmp_path, data, feeds, isa, message):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=message):
        Session(tmp_path / "m.onnx", isa=isa).run(feeds)


def without_an_output(nodes):
    nodes[-2].ClearField("output")


def reading_nothing(nodes):
    nodes[1].input[0] = "nowhere"


def with_an_untyped_attribute(nodes):
    nodes[2].op_type = "LRN"
    nodes[2].attribute.add(name="size")


def in_a_circle(nodes):
    nodes[2].op_type, nodes[2].input[0] = "Identity", nodes[2].output[0]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without_an_output, "has no output"),
        (reading_nothing, "nothing in the graph computes 'nowhere'"),
        (with_an_untyped_attribute, "malformed attribute"),
        (in_a_circle, "malformed|depends on itself"),
    ],
)
def test_damaged_wiring(tmp_path, damage, message, isa):
    b = QdqBuilder()
    model = b.proto(b.same("Sigmoid", b.input((1, 4, 6, 6))))
    damage(model.graph.node)
    refuses(tmp_path, model.SerializeToString(), b.feeds, isa, message)


def test_a_constant_in_the_field_of_another_type(tmp_path):
    b = QdqBuilder()
    model = b.proto(b.conv(b.input((1, 4, 6, 6)), 4))
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].int64_data.append(1)
    refuses(tmp_path, model.SerializeToString(), b.feeds, None, "malformed")


@pytest.mark.parametrize("isa", ISAS)
def test_a_zero_point_wider_than_its_weights(tmp_path, isa):
    body = """q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) v = DequantizeLinear(w, s, far)
        m = MatMul(d, v) y = QuantizeLinear(m, s)"""
    model = text_model(body, "float[1,2]", s=0.1, w=np.eye(2, dtype="i1"), far=np.int32(2**20))
    feeds = {"x": np.ones((1, 2), "f4")}
    refuses(tmp_path, model.SerializeToString(), feeds, isa, "zero point differ in type")


def test_an_untyped_attribute_beside_a_damaged_constant(tmp_path):
    model = text_model("y = Add(x, c)", "float[1]", c=(4,))
    model.graph.node[0].attribute.add(name="axis")
    model.graph.initializer[0].ClearField("dims")
    refuses(tmp_path, model.SerializeToString(), {"x": np.ones(1, "f4")}, None, "malformed")


def test_an_input_of_no_type(tmp_path):
    b = QdqBuilder()
    y = b.conv(b.input((1, 4, 6, 6)), 4)
    model = b.proto(y)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UNDEFINED
    refuses(tmp_path, model.SerializeToString(), b.feeds, None, "no type")


@pytest.mark.parametrize("place", ["node", "value"])
def test_a_name_that_is_not_text(tmp_path, place):
    b = QdqBuilder()
    model = b.proto(b.conv(b.input((1, 4, 6, 6)), 4))
    if place == "node":
        model.graph.node[0].name = "first"
    else:
        model.graph.node[0].output[0] = model.graph.node[1].input[0] = "first"
    data = model.SerializeToString().replace(b"first", b"fir\xf5t")
    refuses(tmp_path, data, b.feeds, None, "not UTF-8")


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("Pad", [[0, 0, 2**20, 2**20] * 2], {}, "16 GiB"),
        ("Pad", [[2**62] * 8], {}, "16 GiB"),
        (
            "MaxPool",
            [],
            {"kernel_shape": [2, 2], "pads": [2**19] * 4, "strides": [2**19] * 2},
            "GiB",
        ),
        ("MaxPool", [], {"kernel_shape": [2.0, 2.0]}, "cannot take"),
        ("MaxPool", [], {"kernel_shape": 2}, "malformed"),
        ("SpaceToDepth", [], {"blocksize": 0}, "cannot take|malformed"),
        ("Transpose", [], {"perm": [2**40, 1, 2, 3]}, "no order of axes"),
    ],
)
def test_absurd_settings(tmp_path, op_type, operands, attributes, message, isa):
    b = QdqBuilder()
    y = b.same(op_type, b.input((1, 4, 6, 6)), *map(np.array, operands), **attributes)
    refuses(tmp_path, b.proto(y).SerializeToString(), b.feeds, isa, message)


def test_absurd_conv_transpose_with_a_small_output(tmp_path):
    b = QdqBuilder()
    x = b.input((1, 4, 1, 1))
    weights = b.weights(x, np.ones((4, 4, 2, 2)), axis=1)
    y = b.node("ConvTranspose", x, *weights, dilations=[2**20] * 2, output_shape=[2, 2])
    refuses(tmp_path, b.proto(b.round(y, 0.02)).SerializeToString(), b.feeds, None, "1 GiB")


def test_computed_sizes_in_an_opset_that_does_not_exist(tmp_path):
    b = QdqBuilder(opset=0)
    x = b.input((1, 4, 6, 6), declared=["n", 4, 6, 6])
    y = b.same("Reshape", x, b.node("Shape", x))
    refuses(tmp_path, b.proto(y).SerializeToString(), b.feeds, None, "No implementation")


def test_a_pool_without_a_kernel_is_not_blamed_on_the_layer_before_it(tmp_path):
    body = """q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) v = DequantizeLinear(w, s)
        m = MatMul(d, v) y = MaxPool<ceil_mode=1>(m)"""
    model = text_model(body, "float[2,3,4]", s=0.5, w=np.eye(4, dtype="i1"))
    feeds = {"x": np.ones((2, 3, 4), "f4")}
    refuses(tmp_path, model.SerializeToString(), feeds, None, "kernel_shape")
