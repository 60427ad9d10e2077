"""What the report says of each integer layer."""

from .attribution import Attribution, attribute_error
from .table import Activation, Layer, layer_table

__all__ = ["Activation", "Attribution", "Layer", "attribute_error", "layer_table"]
