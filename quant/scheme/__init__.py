"""From a float graph and samples to a QDQ graph."""

from .calibration import EFFORTS, Settings
from .partition import FloatOp
from .pixel_grid import PixelGrid
from .quantizer import Quantized, Quantizer, is_quantized, quantize_graph, survey
from .search import Step

__all__ = [
    "EFFORTS",
    "FloatOp",
    "PixelGrid",
    "Quantized",
    "Quantizer",
    "Settings",
    "Step",
    "is_quantized",
    "quantize_graph",
    "survey",
]
