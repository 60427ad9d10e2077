"""Read, quantize and write models."""
