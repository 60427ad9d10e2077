"""The native float operators, held to onnxruntime, and how a Session chooses between the two."""

import numpy as np
import onnx_ir as ir
import pytest
import scipy.special

from eightfold.runtime import ModelError, Session, available_isas
from eightfold.runtime.floats import RULES
from eightfold.runtime.timing import time_layers
from support.float_cases import FLOAT_CASES, float_case
from support.onnx_text import text_model
from support.oracles import run_onnxruntime
from support.qdq import QdqBuilder
from support.replay import write_program


def natively(proto, feeds, folder, **options):
    path = write_program(ir.from_proto(proto), feeds, folder / "model.e8")
    return Session(path, **options).run(feeds)


def kernels_of(session, feeds):
    return [layer.kernel for layer in time_layers(session, feeds, seconds=0).layers]


@pytest.mark.parametrize("name", FLOAT_CASES)
def test_operators_agree_with_onnxruntime_and_give_one_answer(name, tmp_path):
    proto, feeds = float_case(name)
    found = natively(proto, feeds, tmp_path)
    for (output, got), wanted in zip(found.items(), run_onnxruntime(proto, feeds), strict=True):
        close = {"rtol": 2e-5, "atol": 2e-6 * max(np.median(abs(wanted * 1.0)), 5)}
        np.testing.assert_allclose(got, wanted, **close, err_msg=output, strict=True)
    for isa in available_isas():
        again = Session(tmp_path / "model.e8", 3, isa).run(feeds)
        assert [name for name in found if found[name].tobytes() != again[name].tobytes()] == []


def test_every_rule_has_a_case():
    used = {node.op_type for name in FLOAT_CASES for node in float_case(name)[0].graph.node}
    assert RULES.keys() - used == set()


@pytest.mark.parametrize("function", ["Exp", "Sigmoid", "Tanh", "Erf", "Softplus", "Floor", "Relu"])
def test_functions_keep_their_digits_from_tiny_to_infinite(function, tmp_path):
    sizes = np.concatenate([np.geomspace(1e-20, 1e20, 999), np.linspace(0, 88.7, 9999), [np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)
    proto = text_model(f"y = {function}(x)", f"float[{len(x)}]")
    exact = {"Exp": np.exp, "Sigmoid": scipy.special.expit, "Tanh": np.tanh, "Floor": np.floor}
    exact |= {"Erf": scipy.special.erf, "Softplus": lambda a: np.logaddexp(0, a)}
    with np.errstate(all="ignore"):
        wanted = exact.get(function, lambda a: np.maximum(a, 0))(x.astype(float)).astype("f4")
    got = natively(proto, {"x": x}, tmp_path)["y"]
    np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=2e-38)


def mixed(b):
    """Float operators before, between and after integer ones, on a batch of any size."""
    image = b.float_input(b.rng.normal(size=(2, 6, 6, 3)).astype("f4"), ["n", 6, 6, 3])
    first = b.round(b.node("Transpose", b.node("Tanh", image), perm=[0, 3, 1, 2]), 0.01, channels=3)
    middle = b.round(b.node("Softmax", b.sums(first, 8, (3, 3)), axis=1), 0.004, channels=8)
    return b.node("Sigmoid", b.node("Flatten", b.sums(middle, 4)))


def test_a_mixed_model_is_one_native_call_and_equals_the_reference():
    b = QdqBuilder()
    y = mixed(b)
    (found,) = b.check(y, float_ops=["Tanh", "Softmax", "Flatten", "Sigmoid"])
    np.testing.assert_allclose(found, run_onnxruntime(b.proto(y), b.feeds)[0], atol=0.01)
    session = Session(b.model(y))
    assert session._whole.attempt(b.feeds) and "float" not in kernels_of(session, b.feeds)


def test_onnxruntime_takes_only_the_segment_that_has_no_native_form():
    b = QdqBuilder()
    y = b.node("NonZero", b.node("Round", mixed(b)))
    kernels = kernels_of(Session(b.model(y)), b.feeds)
    assert (kernels[0], kernels.count("float"), kernels[-1]) == ("float tanh", 1, "float")


def test_a_large_float_layer_is_left_to_onnxruntime():
    b = QdqBuilder()
    x = b.input((1, 128, 8, 8), declared=[1, 128, "h", "w"])
    session = Session(b.model(b.node("Conv", x, np.ones((128, 128, 3, 3), "f4"))))
    assert kernels_of(session, b.feeds)[-1] == "float product"
    assert kernels_of(session, {"x0": np.ones((1, 128, 64, 64), "f4")})[-1] == "float"


def test_large_float_weights_are_left_to_onnxruntime():
    b = QdqBuilder()
    session = Session(b.model(b.node("MatMul", b.input((1, 1024)), np.ones((1024, 1025), "f4"))))
    assert kernels_of(session, b.feeds)[-1] == "float"


def test_outputs_may_repeat_each_other_an_input_or_a_constant(tmp_path):
    body = "y = Neg(x) z = Identity(y) same = Identity(x) k = Neg(c)"
    proto = text_model(body, outputs="y, z, same, c, k, y", c=(3,))
    x = np.ones((1, 4, 6, 7), "f4")
    found = natively(proto, {"x": x}, tmp_path)
    assert [found[name].sum() for name in ("y", "z", "same")] == [-168, -168, 168]
    assert found["c"].all() and np.array_equal(found["c"], -found["k"])


@pytest.mark.parametrize("number", [2**40, 2**20])
def test_whole_numbers_past_32_bits_are_right_in_a_session_and_an_error_in_a_file(number, tmp_path):
    b = QdqBuilder()
    n = b.float_input(np.array([3, number]))
    model = b.model(b.node("Mul", n, n), b.conv(b.input((1, 4, 2, 2)), 4))
    assert np.array_equal(next(iter(Session(model).run(b.feeds).values())), b.feeds[n] ** 2)
    session = Session(write_program(model, b.feeds, tmp_path / "model.e8"))
    with pytest.raises(ModelError, match="outside 32 bits"):
        session.run(b.feeds)
    assert next(iter(session.run(b.feeds | {n: np.array([3, -4])}).values())).tolist() == [9, 16]


def test_an_index_outside_its_table_is_an_error(tmp_path):
    proto = text_model("y = Gather(table, x)", "int64[2]", table=(4, 3))
    with pytest.raises(ModelError, match="at 'y' an index lies outside"):
        natively(proto, {"x": np.array([0, -5])}, tmp_path)


@pytest.mark.parametrize("widths", [[-4, 3], [3, -4]])
def test_a_crop_may_reach_into_the_padding_of_the_other_side(widths, tmp_path):
    proto = text_model("y = Pad(x, p, v)", "float[3]", p=widths, v=7.0)
    assert natively(proto, {"x": np.ones(3, "f4")}, tmp_path)["y"].tolist() == [7, 7]
