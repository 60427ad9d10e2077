"""Small float networks in the styles of well-known families, with seeded weights."""

import numpy as np
from onnx import helper

from .qdq import QdqBuilder

f32 = np.float32


class FloatBuilder(QdqBuilder):
    """Its layers keep activations at a spread of about 1."""

    def image(self, channels=3, size=(16, 16), declared=None):
        return self.float_input(np.zeros((1, channels, *size), f32), declared)

    def normal(self, *shape, spread=1.0):
        return self.rng.normal(0, spread, shape).astype(f32)

    def layer(self, x, depth, filters, kernel=1, stride=1, group=1, then=None):
        shape = (filters, depth // group, kernel, kernel)
        weights = self.normal(*shape, spread=np.sqrt((2 if then else 1) / np.prod(shape[1:])))
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": group}
        y = self.node("Conv", x, weights, self.normal(filters, spread=0.2), **window)
        return self.activate(y, then)

    def activate(self, x, name):
        if name == "SiLU":
            return self.node("Mul", x, self.node("Sigmoid", x))
        return self.node(name, x) if name else x

    def dense(self, x, depth, width):
        product = self.node("MatMul", x, self.normal(depth, width, spread=depth**-0.5))
        return self.node("Add", product, self.normal(width, spread=0.2))

    def batch_norm(self, x, channels):
        gamma, variance = self.rng.uniform(0.5, 1.5, (2, channels)).astype(f32)
        beta, mean = self.normal(2, channels, spread=0.2)
        return self.node("BatchNormalization", x, gamma, beta, mean, variance)

    def excite(self, x, channels, inner, gate):
        pooled = self.node("GlobalAveragePool", x)
        weights = self.layer(self.layer(pooled, channels, 8, then=inner), 8, channels, then=gate)
        return self.node("Mul", x, weights)

    def halves(self, x):
        names = [f"{x}.first", f"{x}.second"]
        self.nodes.append(helper.make_node("Split", [x], names, axis=1, num_outputs=2))
        return names

    def reshape(self, x, *sizes):
        return self.node("Reshape", x, np.array(sizes))

    def classify(self, x, channels):
        features = self.node("ReduceMean", x, np.array([2, 3]), keepdims=0)
        return self.dense(features, channels, 10)

    def samples(self, count, seed=0):
        """Noise with a brightness of its own in each channel, so that averages vary too."""
        rng = np.random.default_rng(seed)

        def like(x):
            shift = rng.normal(size=x.shape[:2] + (1,) * (x.ndim - 2))
            return (rng.normal(size=x.shape) + shift).astype(x.dtype)

        return [{name: like(x) for name, x in self.feeds.items()} for _ in range(count)]


def _inverted_block(b, activation, inner, gate):
    x = b.layer(b.image(), 3, 16, 3, stride=2, then=activation)
    y = b.layer(b.layer(x, 16, 40, then=activation), 40, 40, 5, group=40, then=activation)
    y = b.node("Add", b.layer(b.excite(y, 40, inner, gate), 40, 16), x)
    return [b.classify(b.layer(y, 16, 32, then=activation), 32)]


def mobilenet_v3(b):
    return _inverted_block(b, "HardSwish", "Relu", "HardSigmoid")


def efficientnet(b):
    return _inverted_block(b, "SiLU", "SiLU", "Sigmoid")


def shufflenet(b):
    x = b.layer(b.image(), 3, 28, 3, stride=2, then="Relu")
    for _ in range(2):
        kept, y = b.halves(x)
        y = b.layer(b.layer(y, 14, 14, then="Relu"), 14, 14, 3, group=14)
        x = b.node("Concat", kept, b.layer(y, 14, 14, then="Relu"), axis=1)
        x = b.node("Transpose", b.reshape(x, 1, 2, 14, 8, 8), perm=[0, 2, 1, 3, 4])
        x = b.reshape(x, 1, 28, 8, 8)
    return [b.classify(b.layer(x, 28, 32, then="Relu"), 32)]


def squeezenet(b):
    x = b.layer(b.image(), 3, 24, 3, then="Relu")
    for _ in range(2):
        x = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
        x = b.layer(x, 24, 8, then="Relu")
        x = b.node("Concat", *(b.layer(x, 8, 12, k, then="Relu") for k in (1, 3)), axis=1)
    return [b.layer(x, 24, 10)]


def densenet(b):
    """BatchNorm follows a Concat, where no convolution can take it in."""

    def activated(x, channels):
        return b.node("Relu", b.batch_norm(x, channels))

    x = b.layer(b.image(), 3, 16, 3)
    for channels in (16, 24):
        y = b.layer(activated(x, channels), channels, 16)
        x = b.node("Concat", x, b.layer(activated(y, 16), 16, 8, 3), axis=1)
    x = b.layer(activated(x, 32), 32, 16)
    x = b.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    return [b.classify(activated(x, 16), 16)]


def yolo_features(b):
    """A split block, pyramid pooling, and an upsampled branch joined to a finer one."""
    fine = b.layer(b.image(), 3, 16, 3, stride=2, then="SiLU")
    first, second = b.halves(b.layer(fine, 16, 24, 3, stride=2, then="SiLU"))
    third = b.node("Add", second, b.layer(second, 12, 12, 3, then="SiLU"))
    x = b.layer(b.node("Concat", first, second, third, axis=1), 36, 12, then="SiLU")
    pooled = b.node("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4)
    x = b.layer(b.node("Concat", x, pooled, axis=1), 24, 16, then="SiLU")
    x = b.node("Concat", b.node("Resize", x, "", f32([1, 1, 2, 2])), fine, axis=1)
    return b.layer(x, 32, 16, 3, then="SiLU")


def yolo(b):
    """Its one output holds four box sides, up to 640, and then three scores."""
    x = yolo_features(b)
    boxes = b.node("Mul", b.reshape(b.layer(x, 16, 4, then="Sigmoid"), 1, 4, -1), f32(640))
    logits = b.layer(x, 16, 3)
    return [b.node("Concat", boxes, b.node("Sigmoid", b.reshape(logits, 1, 3, -1)), axis=1)]


def u_net(b):
    """Its sizes are open. One level grows by ConvTranspose, and one to its skip's size."""
    top = b.layer(b.image(declared=["n", 3, "h", "w"]), 3, 8, 3, then="Relu")
    middle = b.layer(b.node("MaxPool", top, kernel_shape=[2, 2], strides=[2, 2]), 8, 16, 3)
    slopes = b.rng.uniform(0, 0.4, (16, 1, 1)).astype(f32)
    middle = b.node("PRelu", middle, slopes)
    low = b.layer(middle, 16, 16, 3, stride=2, then="Relu")
    sizes = b.node("Concat", b.node("Shape", low, end=2), b.node("Shape", middle, start=2), axis=0)
    x = b.node("Concat", b.node("Resize", low, "", "", sizes, mode="linear"), middle, axis=1)
    x = b.layer(x, 32, 16, 3, then="Relu")
    x = b.node("ConvTranspose", x, b.normal(16, 8, 2, 2, spread=0.3), b.normal(8), strides=[2, 2])
    return [b.layer(b.layer(b.node("Concat", x, top, axis=1), 16, 8, 3, then="Relu"), 8, 2)]


def attention(b):
    """A ViT's patch embedding, and one of its blocks with two heads."""

    def normalised(x):
        return b.node(
            "LayerNormalization", x, 1 + b.normal(32, spread=0.1), b.normal(32, spread=0.1)
        )

    def heads(x, order):
        return b.node("Transpose", b.reshape(b.dense(x, 32, 32), 1, 16, 2, 16), perm=order)

    x = b.node("Conv", b.image(), b.normal(32, 3, 4, 4, spread=0.1), strides=[4, 4])
    x = b.node(
        "Add", b.node("Transpose", b.reshape(x, 1, 32, 16), perm=[0, 2, 1]), b.normal(16, 32)
    )
    y = normalised(x)
    scores = b.node("MatMul", heads(y, [0, 2, 1, 3]), heads(y, [0, 2, 3, 1]))
    shares = b.node("Softmax", b.node("Div", scores, f32(4)))
    y = b.node("Transpose", b.node("MatMul", shares, heads(y, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = b.node("Add", x, b.dense(b.reshape(y, 1, 16, 32), 32, 32))
    return [b.node("Add", x, b.dense(b.node("Gelu", b.dense(normalised(x), 32, 64)), 64, 32))]


def with_outliers(b, x, depth, width=64):
    """A small tensor with a huge offset, which the next layer's bias takes off again. Neither
    clipping nor factors help it. Most of the work comes after, so 16 bits cost little time."""
    x = b.node("Conv", x, b.normal(2, depth, 1, 1, spread=depth**-0.5), f32([300, -300]))
    signs = f32(b.rng.choice([-1, 1], (4, 2)))
    x = b.node("Conv", x, signs[..., None, None], -signs @ f32([300, -300]))
    x = b.layer(b.layer(x, 4, width, 3, then="Relu"), width, width, 3, then="Relu")
    return b.layer(x, width, 4)
