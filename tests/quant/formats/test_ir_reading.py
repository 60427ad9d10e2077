"""Layers as OpenVINO itself builds and saves them: our reading agrees with its answer."""

import numpy as np
import onnx_ir as ir
import openvino
import pytest
from openvino import opset1, opset4, opset5, opset8, opset10, opset13, opset14
from openvino.utils.node_factory import NodeFactory

from eightfold.quant import load_model
from support.onnx_text import saved, text_model
from support.oracles import (
    CORE,
    assert_close,
    random_inputs,
    run_float,
    run_onnxruntime,
    run_openvino,
)

op = opset13
RNG = np.random.default_rng(0)
OPEN = [-1, 4, -1, -1]


def floats(*shape):
    return op.constant(RNG.uniform(0.1, 1, shape).astype(np.float32))


def ints(items, dtype=np.int32):
    return op.constant(np.array(items, dtype))


def f32(items):
    return op.constant(np.array(items, np.float32))


def computed(x, items):
    """`items`, in a form that is only known at run time."""
    return op.add(ints(items), op.multiply(op.gather(op.shape_of(x, "i32"), 0, 0), ints(0)))


def conv(x, auto_pad, stride=2, dilation=1, pads=(2, 1)):
    return op.convolution(x, floats(3, 4, 3, 2), [stride] * 2, pads, pads, [dilation] * 2, auto_pad)


def backprop(x, sizes, auto_pad):
    shape = sizes and ints(sizes)
    return op.convolution_backprop_data(
        x, floats(4, 3, 3, 3), [2, 2], shape, [1, 0], [0, 1], [1, 1], auto_pad
    )


def strided(x, begin, end, steps, *masks):
    begin, end = (ints(v) if isinstance(v, list) else v for v in (begin, end))
    masks = [(mask + [0] * len(steps))[: len(steps)] for mask in masks]
    return op.strided_slice(x, begin, end, ints(steps), *masks)


def resize(x, target, mode, late=False, **options):
    by = "scales" if isinstance(target[0], float) else "sizes"
    operand = f32(target) if by == "scales" else computed(x, target) if late else ints(target)
    return op.interpolate(x, operand, mode, by, axes=ints([2, 3]), **options)


def old_resize(x, sizes, mode, corners):
    return opset1.interpolate(
        x, ints(sizes), {"axes": [2, 3], "mode": mode, "align_corners": corners}
    )


def fake_quantize(x, low, high, levels, out=None):
    return op.fake_quantize(x, *map(f32, (low, high, *(out or (low, high)))), levels)


def per_channel(*items):
    return np.reshape(items, (1, -1, 1, 1))


def suppress(x, *limits):
    boxes = f32([[[0, 2 * at, 1, 2 * at + 1] for at in range(8)]])
    inputs = [node.output(0) for node in (boxes, op.reshape(x, ints([1, -1, 8]), False), *limits)]
    return NodeFactory("opset9").create(
        "NonMaxSuppression", inputs, {"sort_result_descending": False}
    )


def last_axis(x):
    """As OpenVINO's ONNX front end spells it, until its converter folds it."""
    rank = op.squeeze(op.shape_of(op.shape_of(x)), ints([0]))
    return op.range(op.subtract(rank, ints(1, np.int64)), rank, ints(1), "i64")


def sample(x, mode, padding, corners):
    grid = f32(np.random.default_rng(0).uniform(-1.3, 1.3, (1, 5, 3, 2)))
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    return op.grid_sample(x, grid, options)


def attend(x, *more, causal=False):
    return op.scaled_dot_product_attention(x, op.relu(x), op.tanh(x), *more, causal=causal)


def lower_than_mean(x):
    """A boolean mask that leaves every query some keys."""
    keys = op.transpose(op.reduce_sum(x, ints([3]), True), ints([0, 1, 3, 2]))
    return op.less(keys, op.reduce_mean(keys, ints([3]), True))


def pools():
    for rounding in "floor", "ceil", "ceil_torch":
        for kernel, stride, pad in (3, 2, 1), (2, 2, 0), (2, 2, 1):
            name, k, s, p = (
                f"{rounding} {kernel} {stride} {pad}",
                [kernel] * 2,
                [stride] * 2,
                [pad] * 2,
            )
            if (rounding, kernel, pad) != ("ceil", 2, 1):  # has windows with nothing to take
                yield (
                    f"max {name}",
                    lambda x, a=(s, [1, 1], p, p, k, rounding): opset14.max_pool(x, *a),
                )
                yield (
                    f"mean {name}",
                    lambda x, a=(s, p, p, k, True, rounding): opset14.avg_pool(x, *a),
                )
            if (rounding, kernel, pad) != ("ceil_torch", 2, 1):  # see FIXED_SIZE_LAYERS
                yield (
                    f"padded mean {name}",
                    lambda x, a=(s, p, p, k, False, rounding): opset14.avg_pool(x, *a),
                )


LAYERS = {
    **dict(pools()),
    "max same": lambda x: opset1.max_pool(x, [2, 2], [0, 0], [0, 0], [3, 3], "ceil", "same_upper"),
    "mean valid": lambda x: op.avg_pool(x, [2, 2], [1, 1], [1, 1], [3, 3], False, "ceil", "valid"),
    "adaptive": lambda x: op.adaptive_avg_pool(x, ints([1, 1])),
    "conv same_upper": lambda x: conv(x, "same_upper"),
    "conv same_lower": lambda x: conv(x, "same_lower"),
    "conv same dilated": lambda x: conv(x, "same_upper", 1, 2),
    "conv valid": lambda x: conv(x, "valid"),
    "bias first": lambda x: op.add(floats(3, 1, 1), conv(x, "explicit")),
    "bias on a shared conv": lambda x: op.multiply(
        y := conv(x, "valid"), op.add(y, floats(3, 1, 1))
    ),
    "not a bias": lambda x: op.add(
        op.matmul(op.reshape(x, ints([2, -1, 2]), False), floats(2, 2), False, True),
        floats(2, 1, 1),
    ),
    "backprop same": lambda x: backprop(x, None, "same_upper"),
    "matmul flipped": lambda x: op.matmul(x, x, True, False),
    "swish": lambda x: op.swish(x, f32(1.5)),
    "hsigmoid": op.hsigmoid,
    "gelu": lambda x: op.gelu(x, "tanh"),
    "prelu": lambda x: op.prelu(x, floats(4)),
    "round away": lambda x: op.round(
        op.multiply(op.floor(x * f32(4)), f32(0.5)), "half_away_from_zero"
    ),
    "floor_mod": lambda x: op.floor_mod(x, f32(0.75)),
    "floor division": lambda x: op.divide(op.convert(x * f32(9), "i32"), ints(4)),
    "integer floor": lambda x: op.ceiling(op.floor(op.convert(x * f32(9), "i64"))),
    "integer clamp": lambda x: op.clamp(op.convert(x * f32(9), "i32"), -2.5, 1e30),
    "not_equal": lambda x: op.select(op.not_equal(op.relu(x), x), x, f32(2)),
    "squared_difference": lambda x: op.squared_difference(x, floats(4, 1, 1)),
    "batch norm 1": lambda x: opset1.batch_norm_inference(x, *(floats(4) for _ in range(4)), 0.1),
    "batch norm 5": lambda x: opset5.batch_norm_inference(x, *(floats(4) for _ in range(4)), 0.1),
    "mvn 2": lambda x: opset4.mvn(x, True, True, 0.1),
    "mvn outside": lambda x: op.mvn(x, ints([2, 3]), True, 0.1, "outside_sqrt"),
    "mvn mean": lambda x: op.mvn(x, ints([-1]), False, 0.1, "inside_sqrt"),
    "mvn of computed axes": lambda x: op.mvn(x, last_axis(x), True, 0.1, "inside_sqrt"),
    "normalize computed axes": lambda x: op.normalize_l2(x, last_axis(x), 2.0, "add"),
    "transpose by a computed order": lambda x: op.transpose(
        x, op.concat([last_axis(x), ints([0, 1, 2], np.int64)], 0)
    ),
    "gather on a computed axis": lambda x: op.gather(x, ints([2, 0]), last_axis(x)),
    "sample bilinear": lambda x: sample(x, "bilinear", "zeros", False),
    "sample bicubic": lambda x: sample(x, "bicubic", "reflection", True),
    "sample nearest": lambda x: sample(x, "nearest", "border", False),
    "attention unmasked": attend,
    "attention causal": lambda x: attend(x, causal=True),
    "attention boolean": lambda x: attend(x, lower_than_mean(x)),
    "attention scaled": lambda x: attend(x, f32(0), f32(0.7)),
    "attention computed scale": lambda x: attend(x, f32(0), op.reduce_max(x, ints([0, 1, 2, 3]))),
    "normalize": lambda x: op.normalize_l2(x, ints([1]), 2.0, "max"),
    "reduce": lambda x: op.reduce_max(x, ints(1), True),
    "top k": lambda x: op.topk(x, ints(2), 1, "max", "value").output(1),
    "squeeze a long axis": lambda x: op.squeeze(op.unsqueeze(x, ints(0)), ints([0, 2])),
    "variadic": lambda x: op.variadic_split(x, ints(2), ints([1, -1, 2])).output(1),
    "variadic computed": lambda x: op.variadic_split(x, ints(2), computed(x, [2, -1])).output(1),
    "strided": lambda x: strided(x, [0, 1, 5], [0, 3, 0], [1, 1, -2], [1, 0, 0], [1, 0, 1]),
    "strided back": lambda x: strided(x, [0, 0], [0, 0], [1, -1], [1, 1], [1, 1]),
    "strided axes": lambda x: strided(
        x, [0, -1, 0, 0, 1], [0, 0, 0, 0, 4], [1] * 5, [1], [1], [0, 0, 1], [0, 1], [0, 0, 0, 1]
    ),
    "strided computed": lambda x: strided(
        x, computed(x, [0, 1, 2]), computed(x, [0, 2, 0]), [1] * 3, [1], [1, 0, 1], [0], [0, 1]
    ),
    "broadcast": lambda x: op.add(
        x, op.broadcast(floats(4), op.shape_of(x), ints([1]), "explicit")
    ),
    "tile": lambda x: op.tile(x, ints([2])),
    "shuffle": lambda x: op.shuffle_channels(x, 1, 2),
    "pad": lambda x: op.pad(x, computed(x, [0, 0, 1, 0]), ints([0, 0, 0, 2]), "constant", f32(3)),
    "nearest simple": lambda x: resize(
        x, [0.6, 0.7], "nearest", nearest_mode="simple", coordinate_transformation_mode="asymmetric"
    ),
    "nearest tf": lambda x: resize(
        x,
        [12, 16],
        "nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    "linear up": lambda x: resize(x, [2.0, 1.5], "linear"),
    "linear down": lambda x: resize(
        x, [4, 3], "linear", coordinate_transformation_mode="align_corners"
    ),
    "interpolate 4": lambda x: opset10.interpolate(
        x, ints([9, 9]), f32([1, 1]), "linear_onnx", "sizes", axes=ints([2, 3])
    ),
    "interpolate 1 linear": lambda x: old_resize(x, [9, 11], "linear", True),
    "interpolate 1 nearest": lambda x: old_resize(x, [12, 16], "nearest", False),
    "unsigned": lambda x: fake_quantize(x, 0, 1.7, 256),
    "signed": lambda x: fake_quantize(x, -1.28, 1.27, 256),
    "255 levels": lambda x: fake_quantize(x, -1.1, 1.1, 255),
    "16 levels per channel": lambda x: fake_quantize(
        x, per_channel(0, 0, 0, 0), per_channel(1, 2, 3, 0.5), 16
    ),
    "zero off the grid": lambda x: fake_quantize(x, -1, 1, 256),
    "another output range": lambda x: fake_quantize(x, 0, 2, 256, (-128, 127)),
}
FIXED_SIZE_LAYERS = {
    "padded mean with a dropped window": lambda x: opset14.avg_pool(
        x, [3, 2], [1, 1], [1, 1], [2, 3], False, "ceil_torch"
    ),
    "adaptive 3": lambda x: op.adaptive_avg_pool(x, ints([3, 4])),
    "conv same strided dilated": lambda x: conv(x, "same_upper", 2, 2),
    **{
        f"backprop to {sizes} {mode}": lambda x, a=(sizes, mode): backprop(x, *a)
        for sizes in ([12, 14], [13, 18])
        for mode in ("same_upper", "same_lower", "explicit", "valid")
    },
    "nearest simple computed": lambda x: resize(x, [4, 5], "nearest", True, nearest_mode="simple"),
    "suppress above zero": lambda x: suppress(x, ints(8), f32(0.5)),
    "space to depth": lambda x: op.space_to_depth(x, "depth_first", 2),
    "attention": lambda x: op.scaled_dot_product_attention(x, op.relu(x), x, floats(6, 6)),
    "attention constant boolean": lambda x: attend(x, op.constant(np.tri(6, 6, 2, dtype=bool))),
    "attention causal over a mask": lambda x: attend(x, floats(6, 6), f32(0.7), causal=True),
    "gather": lambda x: opset8.gather(x, ints([-1, 0]), ints([1])),
}


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, shape) for name in LAYERS for shape in ([1, 4, 6, 7], OPEN)),
        *((name, [1, 4, 6, 8]) for name in FIXED_SIZE_LAYERS),
    ],
    ids=str,
)
def test_layer(name, shape, tmp_path):
    x = op.parameter(shape, np.float32, "x")
    y = (LAYERS | FIXED_SIZE_LAYERS)[name](x)
    result = op.result(y if isinstance(y, openvino.Output) else y.output(0))
    openvino.save_model(openvino.Model([result], [x]), tmp_path / "m.xml", compress_to_fp16=False)
    model = load_model(tmp_path / "m.xml")
    inputs = random_inputs(model, free_size=8)
    expected = run_openvino(tmp_path / "m.xml", inputs)
    assert_close(run_onnxruntime(ir.to_proto(model), inputs), expected)


def read_back(x, y, folder):
    openvino.save_model(openvino.Model([y], [x]), folder / "m.xml", compress_to_fp16=False)
    return load_model(folder / "m.xml")


def test_attention_is_read_as_plain_operators_with_constants(tmp_path):
    x = op.parameter([-1, 4, 6, 16], np.float32, "x")
    nodes = list(read_back(x, attend(x, causal=True), tmp_path).graph)[-6:]
    kinds = [node.op_type for node in nodes]
    assert kinds == ["Transpose", "MatMul", "Mul", "Add", "Softmax", "MatMul"]
    assert nodes[2].inputs[1].const_value.numpy() == 0.25
    assert nodes[3].inputs[1].const_value is not None


def test_axes_that_depend_on_an_open_size_are_not_guessed(tmp_path):
    x = op.parameter(OPEN, np.float32, "x")
    y = op.mvn(x, computed(x, [2]), True, 0.1, "inside_sqrt")
    assert [node.op_type for node in read_back(x, y, tmp_path).graph if node.domain] == ["MVN"]


@pytest.mark.parametrize("shape", ["float[1,4,6,7]", "float[n,4,h,7]"])
def test_a_file_that_skipped_the_converter_is_as_plain_as_its_source(shape, tmp_path):
    """NNCF saves what `read_model` gives: axes and a bias's shape are then computed."""
    body = "c = Conv(x, w, b) y = LayerNormalization(c, s)"
    proto = text_model(body, shape, outputs="float[?,?,?,?] y", w=(3, 4, 1, 1), b=(3,), s=(7,))
    unfolded = CORE.read_model(saved(proto, tmp_path))
    openvino.save_model(unfolded, tmp_path / "m.xml", compress_to_fp16=False)
    model = load_model(tmp_path / "m.xml")
    assert [node.op_type for node in model.graph][:2] == ["Conv", "LayerNormalization"]
    inputs = random_inputs(model, free_size=8)
    assert_close(run_float(model, inputs), run_onnxruntime(proto, inputs))
