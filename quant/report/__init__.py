"""How far a quantized model is from its float original, as data and as text."""

from .record import Calibration, ModelFile, Report, Scoring

__all__ = ["Calibration", "ModelFile", "Report", "Scoring"]
