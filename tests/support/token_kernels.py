"""QDQ graphs for the kernels of transformers. Each takes a QdqBuilder."""

import numpy as np

f32 = np.float32


def norm(b, x, op_type, channels, **attributes):
    b.opset = max(b.opset, 23 if op_type == "RMSNormalization" else 21)
    constants = [
        b.rng.normal(1, 0.3, channels).astype(f32),
        b.rng.normal(0, 0.3, channels).astype(f32),
    ]
    name = b.node(op_type, x, *constants[: 1 + (op_type != "RMSNormalization")], **attributes)
    return b.round(name, 0.03, channels=x.channels)


def attention(b, q, k, v, scale=0.1, mask=None):
    """`k` has its keys as columns."""
    scores = b.node("Mul", b.node("MatMul", q, k), f32(scale))
    scores = scores if mask is None else b.node("Add", scores, mask)
    return b.round(b.node("MatMul", b.node("Softmax", scores, axis=-1), v), 0.012)


def dense_sums(b, x, depth, width):
    weights, _ = b.weights(x, b.rng.integers(-60, 61, (depth, width)), axis=1)
    return b.node("Add", b.node("MatMul", x, weights), b.rng.normal(0, 0.3, width).astype(f32))


def scaled(b, x, channels, scale=0.02):
    return b.round(b.node("Mul", x, b.rng.uniform(0.5, 2, channels).astype(f32)), scale)


def encoder_block(b, images=2):
    """A 16-bit stream, fused heads read where they lie, and a GELU of sums, on a batch."""
    tokens, heads, depth = 37, 3, 11
    width, b.wide = heads * depth, 1
    x = b.input((images, tokens, width))
    b.wide = 0
    normal = norm(b, x, "LayerNormalization", width)
    b.wide = 1
    qkv = b.round(dense_sums(b, normal, width, 3 * width), 0.03)
    qkv = b.same("Reshape", qkv, np.array([images, tokens, 3 * heads, depth]))
    qkv = b.same("Transpose", qkv, perm=[0, 2, 1, 3])
    q, k, v = (b.same("Slice", qkv, *np.array([[at], [at + heads], [1]])) for at in (0, 3, 6))
    bias = b.rng.normal(size=(heads, tokens, tokens)).astype(f32)
    y = attention(b, q, b.same("Transpose", k, perm=[0, 1, 3, 2]), v, 0.3, bias)
    y = b.same(
        "Reshape", b.same("Transpose", y, perm=[0, 2, 1, 3]), np.array([images, tokens, width])
    )
    x, b.wide = b.add(x, y), 0
    hidden = scaled(b, b.node("Gelu", dense_sums(b, scaled(b, x, width), width, 70)), 70)
    return [hidden, norm(b, x, "RMSNormalization", width)]


def image_norms(b):
    """Norms over whole images, then a product of two activations with channels first."""
    b.wide = 1
    x = b.conv(b.input((2, 3, 9, 13)), 18)
    b.wide = 0
    y = norm(b, x, "GroupNormalization", 18, num_groups=3)
    rows = b.same("Reshape", norm(b, y, "InstanceNormalization", 18), np.array([2, 18, -1]))
    gram = b.node("MatMul", rows, b.same("Transpose", rows, perm=[0, 2, 1]))
    return [b.round(gram, 1.0), b.round(b.node("GlobalAveragePool", x), 0.004)]


def embedding(b, indices, rows=50, width=21):
    table = b.rng.integers(0, 256, (rows, width)).astype(np.uint8)
    table = b.node("DequantizeLinear", table, f32(0.02), np.uint8(120))
    return b.round(b.node("Gather", table, b.float_input(indices)), 0.02, 120)


def masked_text(b):
    """Token numbers and a mask as inputs."""
    x = embedding(b, b.rng.integers(-50, 50, (2, 19)))
    mask = b.float_input(np.where(b.rng.random((2, 1, 19)) < 0.3, np.finfo(f32).min, f32(0)))
    return [attention(b, x, b.same("Transpose", x, perm=[0, 2, 1]), x, 0.05, mask)]
