"""Small transformers and hybrids, spelled as exporters spell them. Each takes a FloatBuilder."""

import numpy as np

f32 = np.float32


def gain(b, width):
    """With a few channels far wider than the rest, as trained norms have."""
    return np.exp(b.normal(width, spread=0.7))


def layer_norm(b, x, width):
    if b.opset >= 17:
        return b.node("LayerNormalization", x, gain(b, width), b.normal(width, spread=0.5))
    gap = b.node("Sub", x, b.node("ReduceMean", x, axes=[-1]))
    variance = b.node("ReduceMean", b.node("Pow", gap, f32(2)), axes=[-1])
    y = b.node("Div", gap, b.node("Sqrt", b.node("Add", variance, f32(1e-6))))
    return b.node("Add", b.node("Mul", y, gain(b, width)), b.normal(width, spread=0.5))


def gelu(b, x):
    share = b.node("Add", b.node("Erf", b.node("Div", x, f32(2**0.5))), f32(1))
    return b.node("Mul", b.node("Mul", x, share), f32(0.5))


def mlp(b, x, width):
    return b.dense(gelu(b, b.dense(x, width, 3 * width)), 3 * width, width)


def attend(b, x, width, heads=2, masked=None):
    def head(order):
        rows = b.reshape(b.dense(x, width, width), 0, 0, heads, width // heads)
        return b.node("Transpose", rows, perm=order)

    q, k, v = map(head, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    scores = b.node("MatMul", b.node("Mul", q, f32(0.5 * (heads / width) ** 0.5)), k)
    scores = masked(scores) if masked else scores
    y = b.node("MatMul", b.node("Softmax", scores, axis=-1), v)
    return b.dense(b.reshape(b.node("Transpose", y, perm=[0, 2, 1, 3]), 0, 0, width), width, width)


def vision_transformer(b, width=24):
    """Its class token has one huge channel, which an 8-bit stream would be coarse for."""
    patches = b.node("Conv", b.image(), b.normal(width, 3, 4, 4, spread=0.15), strides=[4, 4])
    x = b.node("Transpose", b.reshape(patches, 1, width, 16), perm=[0, 2, 1])
    x = b.node("Concat", b.normal(1, 1, width) + 150 * np.eye(width, dtype=f32)[0], x, axis=1)
    x = b.node("Add", x, b.normal(1, 17, width, spread=0.3))
    for _ in range(2):
        x = b.node("Add", x, attend(b, layer_norm(b, x, width), width))
        y = b.node("Mul", mlp(b, layer_norm(b, x, width), width), b.normal(width, spread=0.5))
        x = b.node("Add", y, x)
    return [b.dense(b.node("Gather", layer_norm(b, x, width), np.int64(5), axis=1), width, 40)]


def convnext(b, width=16):
    x = b.layer(b.image(), 3, width, 3, stride=2)
    for _ in range(2):
        y = b.node("Transpose", b.layer(x, width, width, 7, group=width), perm=[0, 2, 3, 1])
        y = mlp(b, layer_norm(b, y, width), width)
        x = b.node("Add", x, b.node("Transpose", y, perm=[0, 3, 1, 2]))
    features = b.node("Flatten", b.node("GlobalAveragePool", x))
    return [b.dense(layer_norm(b, features, width), width, 40)]


def shifted_windows(b, width=16):
    x = b.node("Transpose", b.layer(b.image(size=(4, 8)), 3, width), perm=[0, 2, 3, 1])
    y = layer_norm(b, x, width)
    halves = (b.node("Slice", y, *np.array([[i], [j], [2]])) for i, j in ((2, 8), (0, 2)))
    y = b.reshape(b.node("Concat", *halves, axis=2), 1, 4, 2, 4, width)
    y = b.reshape(b.node("Transpose", y, perm=[0, 2, 1, 3, 4]), 2, 16, width)

    def masked(scores):
        scores = b.reshape(b.node("Add", scores, b.normal(1, 2, 16, 16)), -1, 2, 2, 16, 16)
        mask = f32(-100) * (b.rng.random((1, 2, 1, 16, 16)) < 0.3)
        return b.reshape(b.node("Add", scores, mask), -1, 2, 16, 16)

    y = b.reshape(attend(b, y, width, masked=masked), 1, 4, 8, width)
    return [b.dense(layer_norm(b, b.node("Add", x, y), width), width, 8)]


def image_norms(b):
    """GroupNorm as torch exports it, and InstanceNorm."""
    x = b.reshape(b.layer(b.image(), 3, 12, 3), 0, 3, -1)
    x = b.reshape(
        b.node("InstanceNormalization", x, np.ones(3, f32), np.zeros(3, f32)), 1, 12, 16, 16
    )
    x = b.node("Add", b.node("Mul", x, gain(b, 12)[:, None, None]), b.normal(12, 1, 1))
    x = b.layer(b.node("Relu", x), 12, 8, 3, stride=2)
    x = b.node("Relu", b.node("InstanceNormalization", x, gain(b, 8), b.normal(8)))
    return [b.layer(x, 8, 4)]


def text_encoder(b, width=24, declared=("batch", "length")):
    """Norms come after the additions, as in BERT."""
    ids, mask = (b.float_input(np.ones((1, 12), np.int64), declared) for _ in range(2))
    x = layer_norm(b, b.node("Gather", b.normal(3000, width) * gain(b, width), ids), width)
    mask = b.node("Cast", b.node("Unsqueeze", mask, np.array([1, 2])), to=1)
    mask = b.node("Mul", b.node("Sub", f32(1), mask), np.finfo(f32).min)
    y = attend(b, x, width, masked=lambda scores: b.node("Add", scores, mask))
    x = layer_norm(b, b.node("Add", y, x), width)
    return [layer_norm(b, b.node("Add", mlp(b, x, width), x), width)]


def texts(count, seed=0, length=None):
    rng = np.random.default_rng(seed)
    lengths = [length] * count if length else rng.integers(4, 30, count)
    return [
        {
            "x0": rng.integers(0, 3000, (1, n)),
            "x1": np.int64(np.arange(n) < rng.integers(3, n + 1))[None],
        }
        for n in lengths
    ]
