"""Runs a graph: integer operators on our kernels, float ones in onnxruntime."""

from .errors import ModelError
from .float_executor import FloatExecutor
from .session import Session, available_isas

__all__ = ["FloatExecutor", "ModelError", "Session", "available_isas"]
