"""Streaming statistics of a float graph, and the ranges chosen from them."""
