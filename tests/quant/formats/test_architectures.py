"""The telling blocks of vision models, as PyTorch exports them and OpenVINO then converts them."""

import openvino
import pytest

from eightfold.quant import load_model, save_model
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_float, run_onnxruntime, run_openvino

BLOCKS = {
    "MobileNetV3 and EfficientNet": """
        p = Pad(x, pads) a = Conv<group=4, strides=[2,2]>(p, depthwise, channel)
        b = Add(a, three) c = Clip(b, zero, six) d = Mul(a, c) e = Div(d, six)
        f = ReduceMean<axes=[2,3]>(e) g = Conv(f, point, channel) h = Sigmoid(g) i = Mul(g, h)
        j = HardSigmoid(i) k = Mul(e, j) l = GlobalAveragePool(k) m = Flatten(l)
        y = Gemm<transB=1>(m, dense, channel)""",
    "ShuffleNet": """
        s = Shape(x) c = Gather(s, i1) half = Div(c, i2)
        a = Slice(x, i0, half, i1) b = Slice(x, half, c, i1) r = Relu(b) j = Concat<axis=1>(a, r)
        n = Gather(s, i0) hw = Slice(s, i2, i4) t = Concat<axis=0>(n, i2, half, hw)
        g = Reshape(j, t) u = Transpose<perm=[0,2,1,3,4]>(g) v = Concat<axis=0>(n, last, hw)
        y = Reshape(u, v)""",
    "DenseNet and SqueezeNet": """
        a = BatchNormalization(x, channel, channel, channel, channel) b = Relu(a)
        c = Conv<pads=[1,1,1,1]>(b, full) d = Concat<axis=1>(x, c)
        e = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(d) f = Dropout(e)
        y = AveragePool<kernel_shape=[2,2], strides=[2,2], count_include_pad=1>(f)""",
    "YOLO": """
        even = Slice(x, i0, far, i2, i2) odd = Slice(x, i1, far, i2, i2)
        f = Concat<axis=3>(even, odd)
        a = Conv(f, point) b = LeakyRelu<alpha=0.1>(a) c = Softplus(b) d = Tanh(c) e = Mul(b, d)
        u = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(e, , twice)
        t = Concat<axis=0>(i0, i4, last) r = Reshape(u, t) box, score = Split<axis=1>(r)
        q = Transpose<perm=[0,2,1]>(box) w = Softmax<axis=2>(q) v = Pow(w, three)
        n = Size(v) m = Cast<to=1>(n) steps = Range(zero, m, m) z = Add(v, steps)
        back = Transpose<perm=[0,2,1]>(z) chance = Sigmoid(score)
        y = Concat<axis=1>(back, chance)""",
    "U-Net and DeepLab": """
        a = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        b = Conv<dilations=[2,2], pads=[2,2,2,2]>(a, full)
        c = InstanceNormalization(b, channel, channel)
        d = ConvTranspose<strides=[2,2]>(c, up, channel)
        s = Shape(x) t = Shape(d) gap = Sub(s, t) none = Sub(s, s) ends = Concat<axis=0>(none, gap)
        e = Pad(d, ends) g = GlobalAveragePool(x)
        h = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(g, , , s)
        j = Concat<axis=1>(x, e, h) y = ArgMax<axis=1, keepdims=0>(j)""",
    "ViT": """
        a = Conv<strides=[3,3]>(x, full, channel) t = Concat<axis=0>(i0, i4, last) b = Reshape(a, t)
        c = Transpose<perm=[0,2,1]>(b) s = Shape(x) n = Gather(s, i0)
        wide = Concat<axis=0>(n, i1, i4)
        token = Expand(channel, wide) d = Concat<axis=1>(token, c)
        e = LayerNormalization(d, channel, channel) f = MatMul(e, dense) g = Add(channel, f)
        heads = Concat<axis=0>(i0, i0, i2, i2) h = Reshape(g, heads)
        q = Transpose<perm=[0,2,1,3]>(h) k = Transpose<perm=[0,2,3,1]>(h)
        qk = MatMul(q, k) scaled = Div(qk, three) p = Softmax(scaled) o = MatMul(p, q)
        r = Div(o, root) erf = Erf(r) u = Add(erf, one) v = Mul(o, u) w = Mul(v, half)
        y = Gather<axis=2>(w, first)""",
}  # fmt: skip
CONSTANTS = {
    **{"depthwise": (4, 1, 3, 3), "point": (4, 4, 1, 1), "full": (4, 4, 3, 3), "dense": (4, 4)},
    **{
        "up": (4, 4, 3, 3),
        "channel": (4,),
        "twice": [1.0, 1, 2, 2],
        "pads": [0, 0, 0, 0, 0, 0, 1, 1],
        "first": 0,
    },
    **{"zero": 0.0, "half": 0.5, "one": 1.0, "root": 2**0.5, "three": 3.0, "six": 6.0},
    **{"i0": [0], "i1": [1], "i2": [2], "i4": [4], "last": [-1], "far": [2**63 - 1]},
}


@pytest.mark.parametrize("shape", ["1,4,12,12", "n,4,h,w"])
@pytest.mark.parametrize("name", BLOCKS)
def test_block(name, shape, tmp_path):
    constants = {key: value for key, value in CONSTANTS.items() if f" {key} =" not in BLOCKS[name]}
    path = saved(text_model(BLOCKS[name], f"float[{shape}]", 17, **constants), tmp_path)
    inputs = random_inputs(load_model(path), free_size=12)
    expected = run_onnxruntime(path, inputs)
    openvino.save_model(openvino.convert_model(path), tmp_path / "ov.xml", compress_to_fp16=False)
    for source in path, tmp_path / "ov.xml":
        model = load_model(source)
        assert_close(run_float(model, inputs), expected)
        save_model(model, tmp_path / "m.xml")
        assert_close(run_openvino(tmp_path / "m.xml", inputs), expected)
