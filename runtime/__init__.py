"""Runs a graph: integer operators on our kernels, float ones in onnxruntime."""

from .errors import ModelError
from .float_executor import FloatExecutor

__all__ = ["FloatExecutor", "ModelError"]
