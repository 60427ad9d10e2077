"""Named causes of lost accuracy, each with a next step."""

from .calibration_set import check_calibration_set
from .check import Check
from .preprocessing import check_preprocessing
from .saturation import check_saturation

__all__ = ["Check", "check_calibration_set", "check_preprocessing", "check_saturation"]
