"""How far a quantized model is from its float original, as data and as text."""

from ..inputs.models import ModelFile
from .record import Calibration, Report, Scoring

__all__ = ["Calibration", "ModelFile", "Report", "Scoring"]
