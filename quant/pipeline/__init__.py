"""The stages of `quantize` and `evaluate`, in order."""
