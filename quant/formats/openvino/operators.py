"""Operators that IR and ONNX share but for their names, and those that only IR has."""

# IR type: ONNX type, and the IR opset that we write.
UNARY = {
    "Abs": ("Abs", 1),
    "Acos": ("Acos", 1),
    "Asin": ("Asin", 1),
    "Atan": ("Atan", 1),
    "Ceiling": ("Ceil", 1),
    "Cos": ("Cos", 1),
    "Cosh": ("Cosh", 1),
    "Erf": ("Erf", 1),
    "Exp": ("Exp", 1),
    "Floor": ("Floor", 1),
    "HSwish": ("HardSwish", 4),
    "IsNaN": ("IsNaN", 10),
    "Log": ("Log", 1),
    "LogicalNot": ("Not", 1),
    "Mish": ("Mish", 4),
    "Negative": ("Neg", 1),
    "ReLU": ("Relu", 1),
    "Sigmoid": ("Sigmoid", 1),
    "Sign": ("Sign", 1),
    "Sin": ("Sin", 1),
    "Sinh": ("Sinh", 1),
    "SoftPlus": ("Softplus", 4),
    "SoftSign": ("Softsign", 9),
    "Sqrt": ("Sqrt", 1),
    "Tan": ("Tan", 1),
    "Tanh": ("Tanh", 1),
}
BROADCASTING = {
    "Add": ("Add", 1),
    "Equal": ("Equal", 1),
    "Greater": ("Greater", 1),
    "GreaterEqual": ("GreaterOrEqual", 1),
    "Less": ("Less", 1),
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
    "ReduceL1": ("ReduceL1", 4),
    "ReduceL2": ("ReduceL2", 4),
    "ReduceMax": ("ReduceMax", 1),
    "ReduceMean": ("ReduceMean", 1),
    "ReduceMin": ("ReduceMin", 1),
    "ReduceProd": ("ReduceProd", 1),
    "ReduceSum": ("ReduceSum", 1),
}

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
    GRN GRUCell GRUSequence GatherTree GenerateProposals GridSample I420toBGR I420toRGB IDFT IRDFT
    Inverse IsFinite IsInf LSTMCell LSTMSequence MatrixNms MulticlassNms NMSRotated NV12toBGR
    NV12toRGB OneHot PSROIPooling PriorBox PriorBoxClustered Proposal RDFT RNNCell RNNSequence
    ROIAlign ROIAlignRotated ROIPooling ReduceLogicalAnd ReduceLogicalOr RegionYolo ReorgYolo
    Reverse ReverseSequence Roll ScatterElementsUpdate ScatterUpdate SliceScatter SpaceToBatch
    Unique
    """.split()  # noqa: SIM905
)
OPSET_ATTRIBUTE = "openvino_opset"  # of an opaque node; its other attributes are the layer's text


class UntranslatableError(Exception):
    """A valid operator, in a form that the other format has no counterpart for."""
