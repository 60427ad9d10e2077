"""The error for samples that give no usable statistics."""


class CalibrationError(ValueError):
    """The message names the sample or tensor at fault and the next step."""
