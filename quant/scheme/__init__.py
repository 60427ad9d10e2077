"""From a float graph and samples to a QDQ graph."""

from .partition import FloatOp
from .pixel_grid import PixelGrid
from .quantizer import (
    EFFORTS,
    Layer,
    Quantized,
    Settings,
    is_quantized,
    quantize_graph,
    survey,
)
from .search import Step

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
