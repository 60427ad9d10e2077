"""What to measure in a graph, and what was measured."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .distribution import Extremes, Histogram, Spread
from .effect import Effect
from .losses import Objective
from .moments import Covariance, PatchMean
from .tensors import by_channel

_OF_TENSORS = ("extremes", "spreads", "histograms", "effects")
_OF_LAYERS = ("means", "covariances")
KINDS = (*_OF_TENSORS, *_OF_LAYERS)


@dataclass(frozen=True)
class Request:
    """What to measure. Tensors are named, and a layer has its output's name."""

    channels: Mapping[str, int]  # the tensors to watch; 1 takes a tensor as a whole
    layers: tuple[str, ...] = ()
    covariances: frozenset[str] = frozenset()  # among `layers`
    histograms: bool = False
    effects: frozenset[str] = frozenset()  # among `channels`
    axes: Mapping[str, int] = field(default_factory=dict)  # of the channels, where it is not 1
    objective: Objective | None = None  # what effects are measured by; None goes by the graph
    spreads: frozenset[str] = frozenset()  # among `channels`
    # A smaller request, used if a sample leaves a tensor outside it empty or not finite.
    fallback: "Request | None" = None

    def names(self) -> dict[str, Collection[str]]:
        """What is asked for, of each of `KINDS`."""
        histograms = self.channels if self.histograms else ()
        of_tensors = (self.channels, self.spreads, histograms, self.effects)
        return dict(zip(KINDS, (*of_tensors, set(self.layers), self.covariances), strict=True))

    def by_channel(self, name: str, array: np.ndarray) -> np.ndarray:
        return by_channel(array, self.channels[name], self.axes.get(name, 1))

    def narrowed(self, tensors: Collection[str], layers: Collection[str]) -> "Request":
        return Request(
            {name: count for name, count in self.channels.items() if name in tensors},
            tuple(name for name in self.layers if name in layers),
            self.covariances.intersection(layers),
            self.histograms,
            self.effects.intersection(tensors),
            self.axes,
            self.objective,
            self.spreads.intersection(tensors),
        )


@dataclass
class Statistics:
    """Of constant size, however many samples went in."""

    samples: int = 0
    extremes: dict[str, Extremes] = field(default_factory=dict)
    histograms: dict[str, Histogram] = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)
    means: dict[str, PatchMean] = field(default_factory=dict)
    covariances: dict[str, Covariance] = field(default_factory=dict)
    is_partial: bool = False  # some sample gave only the request's fallback
    spreads: dict[str, Spread] = field(default_factory=dict)

    def merge(self, other: Self) -> None:
        """Add the statistics of other samples. `other` must not be used again."""
        self.samples += other.samples
        self.is_partial |= other.is_partial
        for kind in KINDS:
            ours = getattr(self, kind)
            for name, theirs in getattr(other, kind).items():
                if name in ours:
                    ours[name].merge(theirs)
                else:
                    ours[name] = theirs

    def copy(self) -> Self:
        """Its entries can be replaced. They are shared, so they must not be changed in place."""
        return replace(self, **{kind: dict(getattr(self, kind)) for kind in KINDS})

    def within(self, request: Request) -> Self:
        """A copy with only what `request` names."""
        kept = {
            kind: {name: entry for name, entry in getattr(self, kind).items() if name in names}
            for kind, names in request.names().items()
        }
        return replace(self, **kept)

    def alias(self, name: str, original: str) -> None:
        for kind in _OF_TENSORS:
            if original in (entries := getattr(self, kind)):
                entries[name] = entries[original]
