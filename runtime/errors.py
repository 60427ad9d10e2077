"""The error for a model that cannot be read, run or written."""


class ModelError(ValueError):
    """A fault in a model or in what it was fed. The message names the place and the next step."""


# What Python, numpy and onnx_ir raise when a node's attributes or constants are not as needed.
MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    AssertionError,
)


class TooLargeForKernels(ModelError):
    """A tensor is within our limit, but over that of the native core."""
