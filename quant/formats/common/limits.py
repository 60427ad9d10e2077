"""How much a model file may ask of us. docs/limits.md has the table."""

import math
from collections.abc import Sequence

from ....runtime import ModelError
from ....runtime.graph.shapes import MOST_ELEMENTS

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's and FlatBuffers' limit; holds for all weights together
MAX_TEXT_BYTES = 2**27
MAX_BRACKETS = 5_000_000
MAX_MADE_BYTES = 2**30  # of constants that a file describes without storing them
MAX_TENSOR_BYTES = 4 * MOST_ELEMENTS  # of one that is computed at run time
MAX_SIZE = 2**31 - 1  # of an axis, a stride or a pad
MAX_RANK = 16
MAX_OPERATORS = 100_000
MAX_OPERANDS = 4096
MAX_DEPTH = 32
LARGEST_SHAPE_OPERAND = 64  # elements; the values of larger constants cannot decide a shape


def check_size(size: int, subject: str, limit: int | None = None) -> None:
    limit = MAX_MODEL_BYTES if limit is None else limit
    if size > limit:
        raise ModelError(
            f"{subject} takes {size:,} bytes, over the limit of {limit:,}. Use a smaller model."
        )


def check_made(size: int, subject: str, stored: int = 0) -> None:
    """Limits what is made from weights. It allows for a few wider copies of `stored` bytes."""
    check_size(size, subject, MAX_MADE_BYTES + 16 * stored)


def check_count(count: int, things: str, limit: int) -> None:
    if count > limit:
        raise ModelError(f"it has {count:,} {things}, over the limit of {limit:,}. Use fewer.")


def check_shape(sizes: Sequence[int], item_bytes: float, subject: str) -> None:
    """An open or empty axis counts as 1."""
    check_count(len(sizes), f"axes in {subject}", MAX_RANK)
    check_count(max(sizes, default=0), f"elements along an axis of {subject}", MAX_SIZE)
    elements = math.prod(max(size, 1) for size in sizes)
    check_size(math.ceil(elements * item_bytes), subject, MAX_TENSOR_BYTES)
