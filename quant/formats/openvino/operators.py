"""Operators that IR and ONNX share but for their names, and those that only IR has."""

_SAME_UNARY = "Abs Acos Asin Atan Cos Cosh Erf Exp Floor Log Sigmoid Sign Sin Sinh Sqrt Tan Tanh"

# IR type: ONNX type, and the IR opset that we write.
UNARY = {
    **{name: (name, 1) for name in _SAME_UNARY.split()},
    "Ceiling": ("Ceil", 1),
    "HSwish": ("HardSwish", 4),
    "IsNaN": ("IsNaN", 10),
    "LogicalNot": ("Not", 1),
    "Mish": ("Mish", 4),
    "Negative": ("Neg", 1),
    "ReLU": ("Relu", 1),
    "SoftPlus": ("Softplus", 4),
    "SoftSign": ("Softsign", 9),
}
BROADCASTING = {
    **{name: (name, 1) for name in ("Add", "Equal", "Greater", "Less")},
    "GreaterEqual": ("GreaterOrEqual", 1),
    "LessEqual": ("LessOrEqual", 1),
    "LogicalAnd": ("And", 1),
    "LogicalOr": ("Or", 1),
    "LogicalXor": ("Xor", 2),
    "Maximum": ("Max", 1),
    "Minimum": ("Min", 1),
    "Multiply": ("Mul", 1),
    "Power": ("Pow", 1),
    "Select": ("Where", 1),
    "Subtract": ("Sub", 1),
}
REDUCTIONS = {
    **{f"Reduce{kind}": (f"Reduce{kind}", 1) for kind in ("Max", "Mean", "Min", "Prod", "Sum")},
    "ReduceL1": ("ReduceL1", 4),
    "ReduceL2": ("ReduceL2", 4),
}
# GridSample's modes, as IR and ONNX's opset 16 name them, and as its opset 20 does.
GRID_MODES = {"bilinear": "linear", "bicubic": "cubic", "nearest": "nearest"}

# Spellings that OpenVINO accepts beside those that it writes.
ALIASES = {"Relu": "ReLU", "PRelu": "PReLU", "Softmax": "SoftMax"}

# Files from before opset 6 give these the version "experimental" or "extension".
ONCE_EXPERIMENTAL = ("ExperimentalDetectron", "GRUCell", "Proposal", "RNNCell")  # prefixes

# Carried through as they are. Layers with a body or with state (If, Loop, ReadValue) are not.
OPAQUE = frozenset(
    """
    Acosh AdaptiveMaxPool Asinh Atanh BatchToSpace BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Bucketize CTCGreedyDecoder CTCGreedyDecoderSeqLen Col2Im DFT DeformableConvolution
    DeformablePSROIPooling DetectionOutput EmbeddingBagOffsetsSum EmbeddingBagPackedSum
    EmbeddingSegmentsSum ExperimentalDetectronDetectionOutput
    ExperimentalDetectronGenerateProposalsSingleImage ExperimentalDetectronPriorGridGenerator
    ExperimentalDetectronROIFeatureExtractor ExperimentalDetectronTopKROIs ExtractImagePatches Eye
    GRN GRUCell GatherTree GenerateProposals I420toBGR I420toRGB IDFT IRDFT Inverse IsFinite IsInf
    LSTMCell MatrixNms MulticlassNms NMSRotated NV12toBGR NV12toRGB OneHot PSROIPooling PriorBox
    PriorBoxClustered Proposal RDFT RNNCell RNNSequence ROIAlign ROIAlignRotated ROIPooling
    ReduceLogicalAnd ReduceLogicalOr RegionYolo ReorgYolo Reverse ReverseSequence Roll
    ScatterElementsUpdate ScatterUpdate SliceScatter SpaceToBatch Unique
    """.split()  # noqa: SIM905
)
OPSET_ATTRIBUTE = "openvino_opset"  # of an opaque node; its other attributes are the layer's text


class UntranslatableError(Exception):
    """A valid operator, in a form that the other format has no counterpart for."""
