"""Finishes a model for its file, and puts files in place whole or not at all."""
