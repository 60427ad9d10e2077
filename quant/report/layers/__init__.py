"""What the report says of each integer layer."""

from .attribution import Attribution, attribute_error
from .table import ActivationRow, LayerRow, layer_table

__all__ = ["ActivationRow", "Attribution", "LayerRow", "attribute_error", "layer_table"]
