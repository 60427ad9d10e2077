"""Norms, attention, products, GELU and tables equal the reference, and agree with onnxruntime."""

import numpy as np
import pytest
from scipy.special import ndtr

from eightfold.runtime import ModelError, Session
from eightfold.runtime.ops.mix import gelu
from support import token_kernels as tokens
from support.oracles import run_onnxruntime
from support.qdq import QdqBuilder

f32 = np.float32
WIDTHS = pytest.mark.parametrize("wide", [0, 1], ids=["8", "16"])


def check(b, y, steps=1.01):
    """Within so many 8-bit steps of onnxruntime, also in the fixed-point mode."""
    (actual,), (expected,) = b.check(y), run_onnxruntime(b.proto(y), b.feeds)
    assert np.ptp(expected) > 8 * y.scale
    np.testing.assert_allclose(actual, expected, 0, steps * y.scale)
    if not b.wide:
        (fixed,) = Session(b.model(y), isa="fixed-point").run(b.feeds).values()
        np.testing.assert_allclose(fixed, expected, 0, steps * y.scale)


@WIDTHS
@pytest.mark.parametrize("op_type", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("shape", [(1, 9, 2), (2, 17, 15), (5, 16), (1, 3, 4, 65), (1, 2, 3000)])
def test_norms_of_the_last_axis(shape, op_type, wide):
    b = QdqBuilder(wide=wide)
    check(b, tokens.norm(b, b.input(shape), op_type, shape[-1]), 0.05 if wide else 1.01)


def test_a_norm_of_two_axes():
    b = QdqBuilder()
    check(b, tokens.norm(b, b.input((2, 3, 5, 7)), "LayerNormalization", (5, 7), axis=-2))


@WIDTHS
@pytest.mark.parametrize(
    ("shape", "groups"), [((2, 6, 5, 7), 3), ((1, 34, 90), 1), ((1, 4, 190, 180), 4)]
)
def test_group_norms(shape, groups, wide):
    b = QdqBuilder(wide=wide)
    y = tokens.norm(b, b.input(shape), "GroupNormalization", shape[1], num_groups=groups)
    check(b, y, 0.05 if wide else 1.01)


def test_a_constant_line_gives_the_shift():
    b = QdqBuilder()
    check(
        b, tokens.norm(b, b.input((1, 3, 40), codes=200), "LayerNormalization", 40, epsilon=1e-12)
    )


@WIDTHS
@pytest.mark.parametrize(
    ("batch", "queries", "keys", "depth", "width"),
    [((), 1, 2, 1, 9), ((2,), 31, 63, 7, 1), ((1, 3), 29, 65, 64, 17), ((2, 2), 61, 257, 33, 70)],
)
def test_attention(batch, queries, keys, depth, width, wide):
    b = QdqBuilder(wide=wide, opset=20)
    q, k, v = (b.input((*batch, *s)) for s in ((queries, depth), (depth, keys), (keys, width)))
    check(b, tokens.attention(b, q, k, v, depth**-0.5), 0.5 if wide else 1.01)


@pytest.mark.parametrize("is_input", [False, True])
@pytest.mark.parametrize("shape", [(21,), (2, 1, 1, 21), (3, 10, 21)])
@pytest.mark.parametrize("fill", [-np.inf, np.finfo(f32).min, -100])
def test_masks(fill, shape, is_input):
    b = QdqBuilder(opset=20)
    q, k, v = (b.input((2, 3, *s)) for s in ((10, 8), (8, 21), (21, 8)))
    mask = np.where(b.rng.random(shape) < 0.4, fill, b.rng.normal(size=shape)).astype(f32)
    check(b, tokens.attention(b, q, k, v, 0.2, b.float_input(mask) if is_input else mask))


@pytest.mark.parametrize("zero", [0, 255])
def test_extreme_codes_overflow_no_sum(zero):
    b = QdqBuilder(wide=1)
    codes = b.rng.choice([0, 255], (300, 1)) * np.ones(200)
    q, v = (
        b.input((3, 200), zero=zero, codes=255 - zero),
        b.input((300, 200), 0.002, zero, codes.T[:1].T),
    )
    k = b.input((200, 300), zero=zero, codes=255 - zero)
    k_rows = b.input((200, 300), zero=zero, codes=codes.T)
    weighted = tokens.attention(b, q, k, v, 1e-9)
    product = b.round(b.node("MatMul", q, k_rows), 60, 99)
    expected = run_onnxruntime(b.proto(weighted, product), b.feeds)
    for actual, wanted in zip(b.check(weighted, product), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 0, 2e-3 * np.abs(wanted).max())


@WIDTHS
@pytest.mark.parametrize(
    "shapes", [((5, 3), (3, 70)), ((2, 3, 33, 65), (3, 65, 9)), ((4, 1, 9), (9, 7))]
)
def test_products(shapes, wide):
    b = QdqBuilder(wide=wide, opset=20)
    product = b.node("MatMul", *map(b.input, shapes))
    check(b, b.round(product, 0.06 * shapes[0][-1] ** 0.5), 0.2 if wide else 1.01)


def test_gelu_is_as_near_as_its_docstring_says():
    x = np.linspace(-40, 40, 80001, dtype=f32)
    assert np.abs(gelu(x) - x * ndtr(x)).max() < 6e-4


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_of_sums_with_a_factor_for_each_channel(form):
    b = QdqBuilder(opset=20)
    sums = tokens.dense_sums(b, b.input((1, 13, 24)), 24, 37)
    check(b, tokens.scaled(b, b.node("Gelu", sums, approximate=form), 37))


@pytest.mark.parametrize("shape", [(7,), (2, 19)])
def test_tables_count_from_either_end(shape):
    b = QdqBuilder()
    check(b, tokens.embedding(b, b.rng.integers(-50, 50, shape)), 0)


@pytest.mark.parametrize("isa", [None, "reference"])
@pytest.mark.parametrize("index", [50, -51, 2**32])
def test_an_index_outside_the_table_is_refused(index, isa):
    b = QdqBuilder()
    model = b.model(tokens.embedding(b, np.array([[1, index]])))
    with pytest.raises(ModelError, match=f"holds {index}, and the table .* has 50 rows"):
        Session(model, isa=isa).run(b.feeds)


def test_heads_are_read_where_they_lie():
    b = QdqBuilder()
    session = Session(b.model(*tokens.encoder_block(b, images=1)))
    kernels = [layer.kernel for layer in session._time_layers(b.feeds)]
    at = kernels.index("attention")
    assert kernels[at - 2 : at + 2] == ["pointwise", "mix", "attention", "mix"]
