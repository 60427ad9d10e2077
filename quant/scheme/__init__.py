"""From a float graph and samples to a QDQ graph."""

from .calibration import EFFORTS, Settings
from .partition import FloatOp
from .pixel_grid import PixelGrid
from .quantizer import Quantized, is_quantized, quantize_graph, survey
from .search import Step
from .summary import Layer

__all__ = [
    "EFFORTS",
    "FloatOp",
    "Layer",
    "PixelGrid",
    "Quantized",
    "Settings",
    "Step",
    "is_quantized",
    "quantize_graph",
    "survey",
]
