"""Images and arrays to samples that a model can be fed."""

from .errors import DataError
from .sample import Sample

__all__ = ["DataError", "Sample"]
