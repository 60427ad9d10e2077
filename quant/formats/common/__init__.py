"""What the formats share: limits, checks of a graph that was read, and our metadata."""
