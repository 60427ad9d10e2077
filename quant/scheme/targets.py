"""What each output format demands of a plan."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Target:
    """Each field is a demand, so a plan for several targets makes those of any."""

    plain_input: bool = False  # one scale and zero point, with no arithmetic ahead of them
    integer_ends: bool = False  # every layer is rounded, and a tail that can be integer is
    fixed_scales: bool = False  # for every Sigmoid and Tanh, not only those of the tail
    fixed_shapes: bool = False
    one_integer_part: bool = False  # no float operator between two integer layers

    def __or__(self, other: "Target") -> "Target":
        return Target(*map(max, astuple(self), astuple(other)))


ANY = Target()
INTEGER_IO = Target(plain_input=True, integer_ends=True)
TARGETS = {
    ".tflite": Target(plain_input=True, integer_ends=True, fixed_scales=True, fixed_shapes=True),
    ".c": Target(integer_ends=True, fixed_shapes=True, one_integer_part=True),
}


def targets_of(outputs: Iterable[Path], io: str = "float") -> Target:
    merged = ANY if io == "float" else INTEGER_IO
    for path in outputs:
        merged |= TARGETS.get(path.suffix.lower(), ANY)
    return merged
