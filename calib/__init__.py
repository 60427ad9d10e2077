"""Streaming statistics of a float graph, and the ranges chosen from them."""

from .errors import CalibrationError
from .ranges import RANGE_METHODS

__all__ = ["RANGE_METHODS", "CalibrationError"]
