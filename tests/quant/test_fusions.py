"""Norms, GELU and attention get one spelling, which computes the same by onnxruntime."""

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.quant.passes import simplify
from eightfold.runtime.graph.attention import attention_from
from support.onnx_text import text_model
from support.oracles import assert_close, random_inputs, run_onnxruntime

MEAN = "m = ReduceMean(x, axes) d = Sub(x, m)"
SPREAD = "s = Mul(d, d) v = ReduceMean(s, axes) e = Add(v, eps) r = Sqrt(e)"
SCALED = "n = Div(d, r) g = Mul(n, gain) y = Add(g, shift)"
NORMS = {
    "torch": (f"{MEAN} {SPREAD} {SCALED}", [-1], (7,), "LayerNormalization"),
    "keras": (
        f"{MEAN} {SPREAD} i = Reciprocal(r) k = Mul(i, gain) a = Mul(x, k) c = Mul(m, k)"
        "o = Sub(shift, c) y = Add(a, o)",
        [3],
        (7,),
        "LayerNormalization",
    ),
    "flax": (
        f"{MEAN} s = Mul(x, x) q = ReduceMean(s, axes) p = Mul(m, m) w = Sub(q, p) v = Relu(w)"
        f"e = Add(v, eps) r = Sqrt(e) {SCALED}",
        [-1],
        (7,),
        "LayerNormalization",
    ),
    "two axes": (f"{MEAN} {SPREAD} {SCALED}", [2, 3], (6, 7), "LayerNormalization"),
    "channels first": (f"{MEAN} {SPREAD} {SCALED}", [1], (4, 1, 1), "LayerNormalization"),
    "instance": (f"{MEAN} {SPREAD} {SCALED}", [2, 3], (4, 1, 1), "InstanceNormalization"),
    "instance, channels last": (f"{MEAN} {SPREAD} {SCALED}", [1, 2], (7,), "InstanceNormalization"),
    "one group": (f"{MEAN} {SPREAD} {SCALED}", [1, 2, 3], (4, 1, 1), "GroupNormalization"),
    "rms": (
        "s = Pow(x, two) v = ReduceMean(s, axes) e = Add(v, eps) r = Pow(e, minus_half)"
        "n = Mul(x, r) y = Mul(gain, n)",
        [-1],
        (7,),
        "RMSNormalization",
    ),
}
NUMBERS = {"eps": 1e-2, "one": 1.0, "two": 2.0, "three": 3.0, "half": 0.5, "minus_half": -0.5}


def simplified(proto):
    model = simplify(ir.from_proto(proto))
    x = random_inputs(model)
    assert_close(run_onnxruntime(ir.to_proto(model), x), run_onnxruntime(proto, x))
    return model


def operators(proto):
    return [node.op_type for node in simplified(proto).graph if node.op_type != "Transpose"]


@pytest.mark.parametrize(("body", "axes", "shape", "op_type"), NORMS.values(), ids=NORMS)
def test_norms(body, axes, shape, op_type):
    assert operators(text_model(body, axes=axes, gain=shape, shift=shape, **NUMBERS)) == [op_type]


@pytest.mark.parametrize(
    "spread",
    [
        "s = Mul(d, d) v = ReduceMean(s, axes) e = Sqrt(v) r = Add(e, eps)",
        "s = Mul(d, d) v = ReduceSum(s, axes) e = Add(v, eps) r = Sqrt(e)",
        "s = Mul(x, x) v = ReduceMean(s, axes) e = Add(v, eps) r = Sqrt(e)",
    ],
)
def test_what_only_resembles_a_norm_stays(spread):
    proto = text_model(f"{MEAN} {spread} {SCALED}", axes=[-1], gain=(7,), shift=(7,), **NUMBERS)
    assert "Sqrt" in operators(proto)


def test_a_group_norm_between_reshapes():
    body = (
        "r = Reshape(x, groups) n = InstanceNormalization(r, ones, zeros) s = Shape(x)"
        "b = Reshape(n, s) g = Mul(b, gain) y = Add(g, shift)"
    )
    constants = {"groups": [0, 2, -1], "ones": [1.0, 1.0], "zeros": [0.0, 0.0]}
    proto = text_model(body, gain=(4, 1, 1), shift=(4, 1, 1), **constants)
    assert operators(proto) == ["GroupNormalization"]


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        ("d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)", True),
        ("h = Mul(x, half) d = Div(x, root) e = Erf(d) a = Add(one, e) y = Mul(h, a)", True),
        (
            "p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) k = Mul(s, slope) t = Tanh(k)"
            "a = Add(t, one) h = Mul(a, half) y = Mul(x, h)",
            True,
        ),
        ("e = Erf(x) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)", False),
    ],
)
def test_gelus(body, fused):
    numbers = NUMBERS | {"root": 2**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5}
    assert (operators(text_model(body, opset=13, **numbers)) == ["Gelu"]) == fused


KEYS = "k = Transpose <perm = [0, 1, 3, 2]> (x)"
END = "p = Softmax <axis = -1> (m) y = MatMul(p, x)"
ATTENTIONS = {
    "scaled operands": f"{KEYS} a = Mul(x, half) b = Mul(k, half) m = MatMul(a, b) {END}",
    "divided scores": f"{KEYS} s = MatMul(x, k) d = Div(s, two) m = Add(d, bias) {END}",
    "filled": f"{KEYS} s = MatMul(x, k) m = Where(hidden, lowest, s) {END}",
    "kept": f"{KEYS} s = MatMul(x, k) m = Where(hidden, s, lowest) {END}",
    "bias and mask": f"{KEYS} s = MatMul(x, k) c = Add(s, bias) g = Gather(k, first)"
    f"r = ReduceMax <keepdims = 1> (g, rows) m = Add(c, r) {END}",
    "guarded": f"{KEYS} s = MatMul(x, k) m = Add(s, bias) p = Softmax <axis = -1> (m)"
    "n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, x)",
    "einsum": 'm = Einsum <equation = "bhid,bhjd->bhij"> (x, x) p = Softmax <axis = -1> (m)'
    'y = Einsum <equation = "bhij,bhjd->bhid"> (p, x)',
    "values first": f"{KEYS} m = MatMul(x, k) p = Softmax <axis = -1> (m)"
    "t = Transpose <perm = [0, 1, 3, 2]> (p) y = MatMul(k, t)",
    "operator": "y = Attention(x, x, x)",
    "causal operator": "y = Attention <is_causal = 1, scale = 0.3> (x, x, x, bias)",
    "masked operator": "y = Attention(x, x, x, hidden)",
    "flat operator": "f = Reshape(x, flat)"
    "y = Attention <q_num_heads = 2, kv_num_heads = 2> (f, f, f)",
}


@pytest.mark.parametrize("body", ATTENTIONS.values(), ids=ATTENTIONS)
def test_attention(body):
    constants = {"bias": (6, 6), "hidden": np.eye(6, dtype=bool), "lowest": -np.inf, "zero": 0.0}
    constants |= {"first": [0], "rows": [2], "flat": [1, 6, 28]}
    model = simplified(text_model(body, opset=23, **constants, **NUMBERS))
    (attention,) = filter(None, map(attention_from, model.graph))
    assert not any(
        value.producer() and value.producer().op_type == "Mul" for value in attention.operands
    )


def test_a_node_without_inputs_is_passed_over():
    proto = text_model("n = RandomNormal<shape=[7], seed=1.0>() y = Add(x, n)")
    model = simplify(ir.from_proto(proto))
    assert [node.op_type for node in model.graph] == ["RandomNormal", "Add"]
