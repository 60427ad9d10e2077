"""Runs a graph on our kernels, with onnxruntime for the float operators that they lack."""

from .errors import ModelError
from .float_executor import FloatExecutor
from .session import Session, available_isas

__all__ = ["FloatExecutor", "ModelError", "Session", "available_isas"]
