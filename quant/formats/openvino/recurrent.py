"""How IR's recurrent layers differ from ONNX's, for both directions of translation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ACTIVATIONS = ("relu", "sigmoid", "tanh")  # all that IR has
SWAP_FIRST_AXES = [1, 0, 2]  # IR has the batch first in the input and the states


@dataclass(frozen=True)
class Cell:
    op_type: str
    layer_type: str
    onnx_gates: str  # the order of the gates' rows in the weights
    ir_gates: str
    activations: tuple[str, ...]  # the default ones
    states: int


CELLS = (
    Cell("GRU", "GRUSequence", "zrh", "zrh", ("sigmoid", "tanh"), 1),
    Cell("LSTM", "LSTMSequence", "iofc", "fico", ("sigmoid", "tanh", "tanh"), 2),
)


def gate_rows(stored: Sequence[str], wanted: Sequence[str], hidden: int) -> list[int]:
    """The rows to pick from weights whose gates are in the order `stored`."""
    blocks = np.arange(len(stored) * hidden).reshape(-1, hidden)
    return blocks[[stored.index(gate) for gate in wanted]].ravel().tolist()
