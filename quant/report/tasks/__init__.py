"""The loss in the terms of the model's own task."""
