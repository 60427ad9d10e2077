"""Named causes of lost accuracy, each with a next step."""

from .check import Check

__all__ = ["Check"]
