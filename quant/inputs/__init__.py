"""Opens a model and its data."""
