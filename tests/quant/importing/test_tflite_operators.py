"""Each TFLite operator, written with LiteRT's schema and compared with LiteRT's kernels."""

import itertools
import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from eightfold.quant import load_model
from eightfold.quant.formats.tflite.operators import OPERATORS
from support.litert import Net, assert_agrees, full_range_inputs

SHAPE = (2, 7, 6, 4)
STRIDES = {"stride_h": 2, "stride_w": 3}
UNIT = {"stride_h": 1, "stride_w": 1}


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def plain(kind, *constants, dtype="f4", outputs=1, **options):
    """A case that gives the input, then `constants`, to one operator."""

    def build(net, x):
        out = [net.tensor(dtype=dtype) for _ in range(outputs)]
        return net.op(kind, x, *constants, out=out, **options)

    return kind, build


def of_positive(kind, *constants):
    return kind, lambda net, x: net.op(kind, net.op("EXP", x), *constants)


def logical(kind, count):
    def build(net, x):
        tests = [net.op("LESS", x, t, out=net.tensor(dtype="?")) for t in (0.5, noise(4))]
        return net.op(kind, *tests[:count], out=net.tensor(dtype="?"))

    return kind, build


def transposed(size, **options):
    def build(net, x):
        return net.op("TRANSPOSE_CONV", [2, *size, 5], noise(5, 3, 4, 4), x, noise(5), **options)

    return "TRANSPOSE_CONV", build


def strided(begin, end, strides, **masks):
    return plain("STRIDED_SLICE", begin, end, strides, **masks)


def half_weights(net, x):
    weights = (net.op("DEQUANTIZE", w.astype("f2")) for w in (noise(3, 2, 2, 4), noise(3)))
    return net.op("CONV_2D", x, *weights, **UNIT)


def sparse_weights(net, x):
    """Blocks of 1x2 in a [3, 4] matrix: row 0 has both, row 1 none, row 2 the second."""
    packed = net.tensor((3, 4), data=noise(6))
    rows = schema.DimensionMetadataT(denseSize=3)
    columns = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Uint8Vector,
        arraySegments=schema.Uint8VectorT([0, 2, 2, 3]),
        arrayIndicesType=schema.SparseIndexVector.Uint16Vector,
        arrayIndices=schema.Uint16VectorT([0, 1, 1]),
    )
    levels = [rows, columns, schema.DimensionMetadataT(denseSize=2)]
    net.graph.tensors[packed].sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    return net.op("FULLY_CONNECTED", x, net.op("DENSIFY", packed), noise(3))


def quantize(net, x):
    return net.op("QUANTIZE", x, out=net.tensor(dtype="i1", grid=(0.02, -3, 0)))


def shape_of(net, x):
    return net.op("SHAPE", x, out=net.tensor([4], "i4"), out_type="INT32")


def select(net, x):
    return net.op("SELECT_V2", net.op("LESS", x, 0.0, out=net.tensor(dtype="?")), x, noise(4))


def top_k(net, x):
    return net.op("TOPK_V2", x, net.constant(2), out=[net.tensor(), net.tensor(dtype="i4")])


POINTWISE = (
    "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH L2_NORMALIZATION LOGISTIC LOG_SOFTMAX NEG RELU "
    "RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH"
)
COMPARING = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
CASES = [
    *(plain(kind) for kind in POINTWISE.split()),
    *(of_positive(kind) for kind in ("LOG", "SQRT", "RSQRT")),
    of_positive("POW", 1.5),
    *(plain(kind, noise(4), activation="RELU6") for kind in ("ADD", "SUB", "MUL", "DIV")),
    *(plain(kind, noise(6, 1)) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")),
    *(plain(kind, noise(4), dtype="?") for kind in COMPARING.split()),
    logical("LOGICAL_AND", 2),
    logical("LOGICAL_OR", 2),
    logical("LOGICAL_NOT", 1),
    ("SELECT_V2", select),
    plain("ADD_N", noise(*SHAPE), noise(*SHAPE)),
    plain("GELU", approximate=True),
    plain("PRELU", noise(1, 1, 4)),
    plain("LEAKY_RELU", alpha=2.0),
    plain("SOFTMAX", beta=1.0),
    plain("SOFTMAX", beta=0.3),
    plain("LOCAL_RESPONSE_NORMALIZATION", radius=1, bias=2.0, alpha=0.5, beta=0.75),
    plain("CAST", dtype="i4"),
    plain("CONV_2D", noise(5, 2, 5, 4), noise(5), activation="RELU", **STRIDES),
    plain("CONV_2D", noise(6, 3, 3, 2), noise(6), padding="VALID", **STRIDES),
    plain("CONV_2D", noise(5, 2, 3, 4), noise(5), dilation_h_factor=3, **UNIT),
    plain("DEPTHWISE_CONV_2D", noise(1, 3, 2, 8), noise(8), depth_multiplier=2, **STRIDES),
    transposed((14, 18), **STRIDES),
    transposed((13, 16), activation="RELU", **STRIDES),
    transposed((15, 19), padding="VALID", **STRIDES),
    transposed((16, 21), padding="VALID", **STRIDES),
    plain("FULLY_CONNECTED", noise(3, 24), noise(3), activation="RELU_N1_TO_1"),
    plain("FULLY_CONNECTED", noise(3, 4), -1, keep_num_dims=True),
    plain("BATCH_MATMUL", noise(3, 6), adj_x=True, adj_y=True),
    plain("AVERAGE_POOL_2D", filter_height=3, filter_width=4, **STRIDES),
    plain("AVERAGE_POOL_2D", filter_height=7, filter_width=6, **UNIT),
    plain("AVERAGE_POOL_2D", filter_height=7, filter_width=6, padding="VALID", **UNIT),
    plain("MAX_POOL_2D", filter_height=2, filter_width=5, **STRIDES),
    *(
        plain(kind, axes, keep_dims=keep)
        for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
        for axes, keep in (([1, 2], False), ([2, 1], True), ([-1, 3], False))
    ),
    plain("ARG_MAX", [3], dtype="i8", output_type="INT64"),
    plain("ARG_MIN", [1], dtype="i4", output_type="INT32"),
    ("TOPK_V2", top_k),
    *(
        plain(kind, size, **how)
        for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for size in ([14, 18], [13, 11], [4, 3], [1, 1])
        for how in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ),
    plain("DEPTH_TO_SPACE", block_size=2),
    (
        "SPACE_TO_DEPTH",
        lambda net, x: net.op("SPACE_TO_DEPTH", net.op("TILE", x, [1, 2, 1, 1]), block_size=2),
    ),
    plain("SPACE_TO_BATCH_ND", [2, 3], [[1, 0], [1, 2]]),
    plain("BATCH_TO_SPACE_ND", [1, 2], [[1, 0], [1, 2]]),
    plain("RESHAPE", [2, -1, 3]),
    plain("RESHAPE", new_shape=[14, 24]),
    ("SHAPE", shape_of),
    ("FILL", lambda net, x: net.op("FILL", shape_of(net, x), 2.5)),
    ("SQUEEZE", lambda net, x: net.op("SQUEEZE", net.op("EXPAND_DIMS", x, [1]))),
    plain("EXPAND_DIMS", [-1]),
    plain("TRANSPOSE", [0, 2, 3, 1]),
    plain("CONCATENATION", noise(2, 7, 1, 4), axis=-2),
    plain("PACK", noise(*SHAPE), axis=-1, values_count=2),
    plain("UNPACK", outputs=4, num=4, axis=3),
    (
        "SPLIT",
        lambda net, x: net.op("SPLIT", [2], x, out=[net.tensor(), net.tensor()], num_splits=2),
    ),
    plain("SPLIT_V", [2, -1, 1], [1], outputs=3, num_splits=3),
    plain("PAD", [[0, 0], [1, 2], [0, 3], [1, 0]]),
    plain("PADV2", [[0, 0], [1, 2], [0, 3], [1, 0]], [2.5]),
    plain("MIRROR_PAD", [[0, 0], [1, 2], [0, 3], [1, 0]], mode="REFLECT"),
    plain("MIRROR_PAD", [[0, 0], [1, 2], [0, 6], [4, 0]], mode="SYMMETRIC"),
    plain("SLICE", [0, 1, 2, 0], [-1, 3, -1, 2]),
    strided([0, 1, -1, 0], [0, 6, 0, 0], [1, 2, -2, -1], begin_mask=9, end_mask=9),
    strided([-1, 2], [0, 3], [1, 1], shrink_axis_mask=3),
    strided([0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2),
    plain("REVERSE_V2", [3]),
    plain("GATHER", [2, 0, 1], axis=3),
    plain("GATHER_ND", [[1, 2], [0, 5]]),
    plain("TILE", [1, 2, 1, 3]),
    plain("BROADCAST_TO", [3, *SHAPE]),
    ("DEQUANTIZE", half_weights),
    ("DENSIFY", sparse_weights),
    ("QUANTIZE", quantize),
    ("DEQUANTIZE", lambda net, x: net.op("DEQUANTIZE", quantize(net, x))),
]


def test_every_operator_has_a_case():
    assert {kind for kind, _ in CASES} == set(OPERATORS)


@pytest.mark.parametrize("batch", [2, -1])
@pytest.mark.parametrize(("kind", "build"), CASES, ids=[kind for kind, _ in CASES])
def test_operator_agrees_with_litert(tmp_path, kind, build, batch):
    net = Net()
    outputs = build(net, net.input((batch, *SHAPE[1:])))
    path = net.save(tmp_path / "m.tflite", *np.ravel(outputs).tolist())
    # LiteRT's two kernels for this one disagree; the optimised one follows TensorFlow's formula.
    kernels = "AUTO" if kind == "LOCAL_RESPONSE_NORMALIZATION" else "BUILTIN_REF"
    assert_agrees(load_model(path), path, kernels=kernels)


@pytest.mark.parametrize("size", [8, 9])
def test_a_u_net_with_free_sizes_runs_at_any(tmp_path, size):
    net = Net()
    x = net.input((1, -1, -1, 4))
    down = net.op("CONV_2D", x, noise(4, 3, 3, 4), noise(4), **STRIDES)
    up = net.op("TRANSPOSE_CONV", shape_of(net, x), noise(4, 4, 5, 4), down, **STRIDES)
    pooled = net.op("MAX_POOL_2D", x, filter_height=3, filter_width=3, **STRIDES)
    target = net.op("SLICE", shape_of(net, x), [1], [2], out=net.tensor([2], "i4"))
    skip = net.op("RESIZE_BILINEAR", pooled, target)
    path = net.save(tmp_path / "m.tflite", net.op("CONCATENATION", up, skip, axis=3))
    model = load_model(path)
    assert_agrees(model, path, full_range_inputs(model, free=size))


@pytest.mark.parametrize("size", [6, 7])
def test_a_pool_that_only_subsamples_takes_free_sizes(tmp_path, size):
    net = Net()
    y = net.op("MAX_POOL_2D", net.input((1, -1, -1, 4)), filter_height=1, filter_width=1, **STRIDES)
    model = load_model(path := net.save(tmp_path / "m.tflite", y))
    assert_agrees(model, path, full_range_inputs(model, free=size))


@pytest.mark.parametrize(("padding", "size"), [(1, (14, 18)), (2, (15, 19))])
def test_mediapipes_transposed_convolution(tmp_path, padding, size):
    net = Net()
    operands = net.input(SHAPE), noise(5, 3, 4, 4), noise(5)
    out, options = net.tensor((2, *size, 5)), struct.pack("<3i", padding, 3, 2)
    net.op("Convolution2DTransposeBias", *operands, out=out, custom=options)
    path = net.save(tmp_path / "m.tflite", out)
    assert_agrees(load_model(path), path, kernels="AUTO")


LAYERS = {
    "CONV_2D": ((4, 3, 3, 4), 0),
    "DEPTHWISE_CONV_2D": ((1, 3, 3, 4), 3),
    "TRANSPOSE_CONV": ((4, 3, 3, 4), 0),
    "FULLY_CONNECTED": ((4, 24), 0),
}


@pytest.mark.parametrize(("kind", "dtype"), list(itertools.product(LAYERS, ["i1", "u1"])))
def test_quantized_layers_are_within_a_step_of_litert(tmp_path, kind, dtype):
    net, (shape, axis), signed = Net(), LAYERS[kind], dtype == "i1"
    scales, middle = (np.linspace(0.002, 0.004, 4), 0) if signed else (0.003, 128)
    x = net.input(SHAPE, dtype, grid=(0.02, middle - 7, 0))
    stored = (noise(*shape) * 30 + middle).clip(middle - 127, middle + 127).astype(dtype)
    weights = net.constant(stored, (scales, 0 if signed else 120, axis))
    bias = net.constant((noise(4) * 4000).astype("i4"), (0.02 * scales, 0, 0))
    operands = (list(SHAPE), weights, x) if kind == "TRANSPOSE_CONV" else (x, weights)
    out = net.tensor(dtype=dtype, grid=(0.03, middle - 50, 0))
    net.op(kind, *operands, bias, out=out, activation="RELU", depth_multiplier=1, **UNIT)
    path = net.save(tmp_path / "m.tflite", out)
    assert_agrees(load_model(path), path)
