"""The integer operators: each is its data, its numpy specification and its native nodes."""
