"""The formats that are only read."""
