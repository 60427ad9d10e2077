"""What to measure in a graph, and what was measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from .effect import Effect
from .extremes import Extremes
from .histogram import Histogram
from .moments import Covariance, PatchMean


@dataclass(frozen=True)
class Request:
    """Tensors and layers go by name, a layer by that of its output."""

    channels: Mapping[str, int]  # the tensors to watch; 1 takes a tensor as a whole
    layers: tuple[str, ...] = ()
    covariances: frozenset[str] = frozenset()  # among `layers`
    histograms: bool = False
    effects: bool = False


@dataclass
class Statistics:
    """Of constant size, however many samples went in."""

    samples: int = 0
    extremes: dict[str, Extremes] = field(default_factory=dict)
    histograms: dict[str, Histogram] = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)
    means: dict[str, PatchMean] = field(default_factory=dict)
    covariances: dict[str, Covariance] = field(default_factory=dict)

    def merge(self, other: Self) -> None:
        """Add the statistics of other samples. `other` must not be used again."""
        self.samples += other.samples
        for kind in ("extremes", "histograms", "effects", "means", "covariances"):
            ours = getattr(self, kind)
            for name, theirs in getattr(other, kind).items():
                if name in ours:
                    ours[name].merge(theirs)
                else:
                    ours[name] = theirs
