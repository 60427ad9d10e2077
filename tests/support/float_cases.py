"""Small float graphs that between them use every native float operator, in ONNX's text syntax."""

import re

import numpy as np

from support.onnx_text import text_model

_IMAGE = "float[2,4,9,11]"
_UNARY = """Abs Atan Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu
    Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Tanh ThresholdedRelu"""
_REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp"
_ACROSS = "r = Transpose<perm=[0,1,3,2]>(x) f = Slice(x, back, far, last, back) "
_TURNED = {"back": [-1], "far": [-99], "last": [3]}
_RESIZE = 'Resize<mode="{}", coordinate_transformation_mode="{}"{}>(x, "", {})'


def _each(*calls):
    return " ".join(f"y{index} = {call}" for index, call in enumerate(calls)) + " "


# Each has its nodes, its input, and its constants. What is named y and a number is an output.
FLOAT_CASES = {
    "unary": (_each(*(f"{name}(x)" for name in _UNARY.split())), _IMAGE, {}),
    "curves": (
        "a = Abs(x) "
        + _each(
            *("Sqrt(a)", "Log(a)", "Pow(x, two)", "Pow(a, odd)", "Pow(a, x)", "Pow(a, root)"),
            *('Gelu<approximate="tanh">(x)', "Clip(x, odd, two)", 'Clip(x, "", two)', "Dropout(x)"),
            *("Elu<alpha=0.3>(x)", "Celu<alpha=2.0>(x)", "ReduceLogSum(a)", "Swish(x)"),
        ),
        _IMAGE,
        {"two": 2.0, "odd": 0.3, "root": -1.75},
    ),
    "binary": (
        _ACROSS
        + _each(
            *(
                "Add(x, c)",
                "Sub(row, x)",
                "Mul(x, f)",
                "Div(r, column)",
                "Max(x, f, c)",
                "Min(x, c)",
            ),
            *("Sum(x, c, row)", "Mean(x, f)", "PRelu(x, c)", "Mod<fmod=1>(x, c)", "Add(x, big)"),
        ),
        _IMAGE,
        {"c": (4, 1, 1), "row": (11,), "column": (11, 1), "big": (3, 1, 1, 1, 1), **_TURNED},
    ),
    "logic": (
        "n = Round(x) a = Less(x, c) b = GreaterOrEqual(n, zero) "
        + _each(
            *("And(a, b)", "Or(a, b)", "Xor(a, b)", "Not(a)", "Where(a, x, c)", "Equal(n, zero)"),
            *(
                "Greater(x, c)",
                "LessOrEqual(n, zero)",
                "Cast<to=1>(a)",
                "Cast<to=9>(n)",
                "IsNaN(x)",
            ),
            *("Cast<to=7>(x)", "CastLike(a, x)"),
        ),
        _IMAGE,
        {"c": (11,), "zero": 0.0},
    ),
    "whole": (
        _each(
            *("Add(x, k)", "Sub(k, x)", "Mul(x, x)", "Div(x, k)", "Mod(x, k)", "Mod<fmod=1>(x, k)"),
            *("Min(x, k)", "Abs(x)", "Less(x, k)", "Equal(x, k)", "Cast<to=2>(x)", "Cast<to=3>(x)"),
            *("Cast<to=5>(x)", "Cast<to=6>(x)", "Cast<to=1>(x)", "ReduceSum(x)", "ReduceMax(x)"),
            *("CumSum(x, one)", "Sign(x)", "Identity(x)"),
        ),
        "int64[5,3]",
        {"k": [7, -3, 100], "one": 1},
    ),
    "bytes": (
        _each("Add(x, x)", "Cast<to=1>(x)", "DequantizeLinear<axis=3>(x, s, z)", "Transpose(x)"),
        "uint8[1,5,6,3]",
        {"s": (3,), "z": np.uint8([0, 9, 255])},
    ),
    "rounding": (
        _each("QuantizeLinear(x, s, z)", "DequantizeLinear(y0, s, z)"),
        _IMAGE,
        {"s": [0.01, 0.02, 0.5, 1], "z": np.int8([0, -5, 9, 127])},
    ),
    "moves": (
        _ACROSS
        + "s = Shape<start=1>(x) e = Concat<axis=0>(back, s) "
        + _each(
            *("Reshape(r, e)", "Flatten<axis=2>(f)", "Unsqueeze(x, last)", "Squeeze(y2, last)"),
            *("Concat<axis=-1>(x, f, x)", "Concat<axis=0>(f, x)", "Tile(r, times)", "Size(x)"),
            *("Expand(x, more)", 'DepthToSpace<blocksize=2, mode="CRD">(x)', "Trilu(x, one)"),
            *("DepthToSpace<blocksize=2>(x)", "SpaceToDepth<blocksize=2>(y11)", "Identity(times)"),
        )
        + "y20, y21 = Split<axis=2>(x, parts) y22 = Concat<axis=2>(y21, y20)",
        _IMAGE,
        {"times": [1, 2, 1, 3], "more": [2, 1, 1, 1, 1], "parts": [2, 7], "one": 1, **_TURNED},
    ),
    "pads": (
        _each(
            *("Pad(x, p)", "Pad(x, p, v)", 'Pad<mode="reflect">(x, q, "", axes)'),
            *('Pad<mode="edge">(x, q, "", axes)', 'Pad<mode="wrap">(x, q, "", axes)'),
        ),
        _IMAGE,
        {"p": [0, 1, -2, 3, 1, 0, 2, -1], "q": [2, 0, 1, 3], "axes": [-1, 2], "v": 1.5},
    ),
    "picks": (
        "y10, y11 = TopK<axis=2>(x, k) y12, y13 = TopK<largest=0>(x, k) n = Round(x) "
        + _each(
            *("ArgMax<axis=1>(n)", "ArgMin<axis=-1, keepdims=0, select_last_index=1>(n)"),
            *("Gather<axis=2>(x, i)", "Gather<axis=-1>(x, one)", "Gather(table, y0)"),
            *("GatherElements<axis=3>(x, y11)", "GatherND(x, at)", "ScatterND(x, at, new)"),
        ),
        _IMAGE,
        {"k": [3], "i": [[0, -1], [4, 4]], "one": -2, "table": (4, 5), "at": [[1, 2], [0, 0]]}
        | {"new": (2, 9, 11)},
    ),
    "reductions": (
        _each(
            *(f"Reduce{name}(x, {axes})" for name in _REDUCTIONS.split() for axes in "ab"),
            *("ReduceMax<keepdims=0>(x)", "GlobalAveragePool(x)", "GlobalMaxPool(x)"),
            *("Softmax(x)", "Softmax<axis=1>(x)", "LogSoftmax<axis=2>(x)", "LpNormalization(x)"),
            "CumSum<exclusive=1, reverse=1>(x, two)",
        ),
        _IMAGE,
        {"a": [1], "b": [0, -1], "two": 2},
    ),
    "long": (
        "y10, y11 = TopK<axis=0>(x, k) "
        + _each(
            *("Softmax<axis=0>(x)", "Softmax(x)", "ReduceSum(x)", "ArgMax(x)", "Transpose(x)"),
            *("Concat<axis=0>(x, x)", "Concat<axis=1>(x, x)", "MatMul(y4, x)", "MatMul(x, w)"),
        ),
        "float[601,37]",
        {"k": [20], "w": (37, 70)},
    ),
    "norms": (
        _each(
            *("LayerNormalization(x, row, row)", "LayerNormalization<axis=2>(x, plane)"),
            *("RMSNormalization(x, row)", "InstanceNormalization(x, a, b)", "LRN<size=3>(x)"),
            *("GroupNormalization<num_groups=2>(x, a, b)", "BatchNormalization(x, a, b, b, a)"),
            "LRN<size=5, alpha=0.5, beta=0.6, bias=2.0>(x)",
        ),
        _IMAGE,
        {"row": (11,), "plane": (9, 11), "a": (4,), "b": (4,)},
    ),
    "products": (
        _ACROSS
        + "m = Flatten(x) "
        + _each(
            *("MatMul(x, r)", "MatMul(x, w)", "MatMul(v, r)", "MatMul(x, v)", "MatMul(batch, x)"),
            *("Gemm<transB=1, alpha=0.5, beta=2.0>(m, g, b)", "Gemm<transA=1>(m, m)"),
            *('Einsum<equation="bchw,nc->bnhw">(x, e)', 'Einsum<equation="bchw,bdwk->hbk">(x, r)'),
        ),
        _IMAGE,
        {"w": (11, 5), "v": (11,), "batch": (4, 3, 9), "g": (7, 396), "b": (7,), "e": (3, 4)}
        | _TURNED,
    ),
    "convolutions": (
        "line = Reshape(x, flat) volume = Reshape(x, deep) "
        + _each(
            *(
                "Conv<pads=[1,0,2,1], strides=[2,1]>(x, w, b)",
                "Conv<group=4, dilations=[2,3]>(x, d)",
            ),
            *('Conv<group=2, auto_pad="SAME_LOWER", strides=[2,2]>(x, g)', "Conv(line, w1)"),
            *("Conv<pads=[1,1,1,1,1,1]>(volume, w3)", "ConvTranspose<strides=[2,2]>(x, g)"),
            "ConvTranspose<group=2, strides=[3,2], pads=[1,0,2,3], output_padding=[1,1]>(x, t, b)",
            'ConvTranspose<strides=[2,2], dilations=[1,2], auto_pad="SAME_UPPER">(x, t)',
        ),
        _IMAGE,
        {"w": (6, 4, 3, 3), "b": (6,), "d": (4, 1, 3, 2), "g": (4, 2, 2, 2), "t": (4, 3, 3, 3)}
        | {"w1": (5, 4, 7), "w3": (2, 4, 2, 3, 3), "flat": [2, 4, -1], "deep": [2, 4, 3, 3, 11]},
    ),
    "pools": (
        _each(
            *(
                f"{pool}<kernel_shape=[3,2], {form}>(x)"
                for pool in ("MaxPool", "AveragePool", "LpPool")
                for form in ("pads=[1,1,1,0]", "strides=[2,2], ceil_mode=1", "dilations=[2,2]")
            ),
            "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
        ),
        _IMAGE,
        {},
    ),
    "resizes": (
        "g = Reshape(x, pairs) "
        + _each(
            *(
                _RESIZE.format(mode, coordinates, "", size)
                for mode in ("nearest", "linear", "cubic")
                for coordinates in ("half_pixel", "align_corners", "asymmetric")
                for size in ("scales", '"", sizes')
            ),
            _RESIZE.format(
                "cubic", "half_pixel", ", exclude_outside=1, cubic_coeff_a=-0.5", "scales"
            ),
            *("GridSample(x, g)", 'GridSample<padding_mode="border", align_corners=1>(x, g)'),
        ),
        _IMAGE,
        {"scales": [1.0, 1, 2, 3], "sizes": [2, 4, 5, 16], "pairs": [2, 18, 11, 2]},
    ),
}


def float_case(name):
    """A ModelProto, and its input."""
    body, x, constants = FLOAT_CASES[name]
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d+", body)))
    kind, sizes = x[:-1].split("[")
    drawn = np.random.default_rng(0).normal(size=list(map(int, sizes.split(","))))
    array = (2 * drawn).astype("f4") if kind == "float" else (200 * drawn).astype(int).astype(kind)
    return text_model(body, x, 24, outputs, **constants), {"x": array}
