from collections.abc import Mapping, Sequence

import numpy as np

def available_isas() -> list[str]: ...
def measure_roofline(isa: str, /) -> float:
    """Multiply-adds a second on one core, with all the data in the first-level cache."""

class ThreadPool:
    def __init__(self, threads: int, /) -> None: ...

class SharedWeights:
    def __init__(self) -> None: ...

class Executable:
    def __init__(
        self,
        tensors: Sequence[Sequence[int]],
        nodes: Sequence[tuple[str, str, Sequence[int], int, Mapping[str, np.ndarray]]],
        inputs: Sequence[int],
        outputs: Sequence[int],
        isa: str,
        pool: ThreadPool,
        shared: SharedWeights | None = None,
    ) -> None:
        """Takes the parts of a `NativeGraph`. Raises ValueError if any of them does not fit."""

    def run(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], timed: bool
    ) -> list[float]:
        """Fills the outputs. If `timed`, returns the seconds that each layer took.

        Raises IndexError for an index outside its table, or a whole number outside 32 bits.
        """

    def layers(self) -> list[tuple[str, str, int]]:
        """The name, kernel and multiply-adds of each layer."""

class ProgramFile:
    def __init__(self, path: bytes, /) -> None:
        """Maps an .e8 file. Raises ValueError if it is damaged, or RuntimeError if unreadable."""

    def notes(self, kind: str, /) -> list[tuple[str, dict[str, bytes]]]:
        """The name and the fields of each."""

    def load(self, isa: str, pool: ThreadPool, /) -> Executable:
        """It needs the file no longer."""
