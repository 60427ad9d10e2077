"""Gradients against finite differences of onnxruntime's forward pass."""

import numpy as np
import pytest

from eightfold.calib.backward import backpropagate, tensors_for_backward
from eightfold.calib.tasks import find_objective
from eightfold.runtime import FloatExecutor
from support.float_networks import FloatBuilder

f32, ints = np.float32, np.array
ACTIVATIONS = "Relu Sigmoid Tanh HardSigmoid HardSwish LeakyRelu Softplus Erf Exp Abs Neg Softmax"
ACTIVATIONS += " Elu Mish Swish Gelu"
OPERATORS = {
    **{name: lambda b, x, name=name: b.node(name, x) for name in ACTIVATIONS.split()},
    "conv": lambda b, x: b.layer(x, 4, 6, 3),
    "pointwise": lambda b, x: b.layer(x, 4, 6),
    "grouped": lambda b, x: b.layer(x, 4, 6, 3, stride=2, group=2),
    "depthwise": lambda b, x: b.layer(x, 4, 4, 5, stride=2, group=4),
    "dilated": lambda b, x: b.node(
        "Conv", x, b.normal(2, 4, 2, 3), dilations=[2, 2], pads=[0, 3, 1, 0]
    ),
    "same": lambda b, x: b.node("Conv", x, b.normal(2, 4, 2, 2), auto_pad="SAME_LOWER"),
    "transposed": lambda b, x: b.node(
        "ConvTranspose", x, b.normal(4, 3, 3, 3), group=2, strides=[2, 2], pads=[1, 0, 0, 1]
    ),
    "gemm": lambda b, x: b.node("Gemm", b.reshape(x, 4, 64), b.normal(5, 64), transB=1),
    "attention": lambda b, x: b.node("MatMul", x, b.node("Transpose", x, perm=[0, 1, 3, 2])),
    "max pool": lambda b, x: b.node(
        "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    ),
    "mean pool": lambda b, x: b.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]),
    "global max": lambda b, x: b.node("GlobalMaxPool", x),
    "to space": lambda b, x: b.node("DepthToSpace", b.layer(x, 4, 12), blocksize=2),
    "to space, CRD": lambda b, x: b.node(
        "DepthToSpace", b.layer(x, 4, 12), blocksize=2, mode="CRD"
    ),
    "to depth": lambda b, x: b.node("SpaceToDepth", x, blocksize=2),
    "mean": lambda b, x: b.node("ReduceMean", x, ints([-1]), keepdims=0),
    "excite": lambda b, x: b.excite(x, 4, "Relu", "Sigmoid"),
    "clip": lambda b, x: b.node("Clip", x, f32(0), f32(1)),
    "prelu": lambda b, x: b.node("PRelu", x, b.normal(4, 1, 1)),
    "divide": lambda b, x: b.node("Div", b.node("Sub", f32(1), x), b.node("Exp", x)),
    "split": lambda b, x: b.node("Concat", *b.halves(x)[::-1], axis=2),
    "slice": lambda b, x: b.node("Slice", x, ints([-2]), ints([0]), ints([3]), ints([-2])),
    "gather": lambda b, x: b.node("Gather", x, ints([2, 0, 2]), axis=-2),
    "layer norm": lambda b, x: b.node("LayerNormalization", x, b.normal(8), b.normal(8)),
    "rms norm": lambda b, x: b.node("RMSNormalization", x, b.normal(8)),
    "instance norm": lambda b, x: b.node("InstanceNormalization", x, b.normal(4), b.normal(4)),
    "group norm": lambda b, x: b.node(
        "GroupNormalization", x, b.normal(4), b.normal(4), num_groups=2
    ),
    "pad": lambda b, x: b.node("Pad", x, ints([0, 1, 2, 0, 0, 0, 1, 1])),
    "resize": lambda b, x: b.node("Resize", x, "", ints([1, 1, 2, 2], f32)),
}


def gradients(model, x):
    tensors = x | FloatExecutor(model, outputs=tensors_for_backward(model)).run(x)
    objective = find_objective(model, [], "regress")
    return dict(backpropagate(model, objective, tensors, np.random.default_rng(0)))


@pytest.mark.parametrize("name", OPERATORS)
def test_a_rule_gives_the_gradient(name):
    b = FloatBuilder(opset=24)
    y = OPERATORS[name](b, b.image(4, (8, 8)))
    # Values lie further apart than the step below, which so crosses no kink of a max-pool.
    x = {"x0": b.rng.permutation(np.linspace(-4, 4, 256, dtype=f32)).reshape(1, 4, 8, 8)}
    model = b.model(y)
    found, run = gradients(model, x), FloatExecutor(model).run
    step = f32(2e-3) * found["x0"] / np.abs(found["x0"]).max() + b.normal(1, 4, 8, 8, spread=5e-4)
    change = (run({"x0": x["x0"] + step})[y] - run({"x0": x["x0"] - step})[y]) / 2
    assert np.vdot(found["x0"], step) == pytest.approx(np.vdot(found[y], change), rel=0.01)


@pytest.mark.parametrize("op_type", ["Sin", "ArgMax"])
def test_an_operator_with_no_rule_still_passes_something_back(op_type):
    b = FloatBuilder()
    y = b.node("Cast", b.node(op_type, b.layer(b.image(), 3, 4)), to=1)
    gradient = gradients(b.model(y), b.samples(1)[0])["x0"]
    assert np.isfinite(gradient).all()
    assert gradient.std() > 0
