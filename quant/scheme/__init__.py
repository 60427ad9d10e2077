"""From a float graph and samples to a QDQ graph. Nothing else decides what is rounded."""
