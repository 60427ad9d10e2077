"""A statistics file of format version 1, and the model and samples that it was made from.

Never make the file again or change these two: later releases have to open what users have saved.
It holds every kind of entry.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from eightfold.datasets import Sample
from eightfold.quant.passes import simplify

VERSION_1 = Path(__file__).with_name("version-1.stats")

_MODEL = """<ir_version: 9, opset_import: ["" : 19]>
small (float[1, 2, 3, 3] x) => (float[1, 2, 2, 2] y)
<float[2, 2, 2, 2] w = {1, -2, 3, 0.5, -1, 2, 0.25, 1, -3, 1, 2, -0.5, 1, 1, -2, 0.75}> {
    [conv] y = Conv(x, w)
}"""


def small_model():
    return simplify(ir.from_onnx_text(_MODEL))


def small_samples():
    arrays = np.float32(np.arange(54) * 7 % 23 - 11).reshape(3, 1, 2, 3, 3) / 4
    return [Sample(str(number), {"x": x}) for number, x in enumerate(arrays)]
