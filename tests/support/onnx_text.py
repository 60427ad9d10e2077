"""Small ONNX models from a line or two of ONNX's text syntax."""

import numpy as np
import onnx
import onnx.parser


def text_model(body, x="float[1,4,6,7]", opset=19, outputs="y", **constants):
    """A ModelProto from `x` to `outputs`.

    Each constant is an array, a list (int64 or float32), or a tuple: the shape of seeded floats.
    """
    domains = f'"": {opset}, "com.microsoft": 1, "com.ms.internal.nhwc": 11'
    header = f"<ir_version: 10, opset_import: [{domains}]>"
    proto = onnx.parser.parse_model(f"{header} net ({x} x) => ({outputs}) {{ {body} }}")
    rng = np.random.default_rng(0)
    for name, given in constants.items():
        array = rng.uniform(0.1, 1, given) if isinstance(given, tuple) else np.asarray(given)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def saved(proto, folder, name="source.onnx"):
    (folder / name).write_bytes(proto.SerializeToString())
    return folder / name
