"""What rooms that may not import each other both need."""
