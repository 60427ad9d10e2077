"""Keeps a few samples of a stream for a closer look, and recognises repeated samples."""

import hashlib
import random
from collections.abc import Iterator

from ...datasets import Sample
from ...datasets.shelf import shelved


class Probes:
    """Every sample is as likely to be kept, and the same stream gives the same ones."""

    def __init__(self, size: int) -> None:
        self._size, self._seen, self._random = size, 0, random.Random(0)
        self.samples: list[Sample] = []  # in the stream's order

    def add(self, sample: Sample) -> None:
        self._seen += 1
        place = int(self._random.random() * self._seen)
        if place < self._size:
            if len(self.samples) == self._size:
                del self.samples[place]
            self.samples.append(shelved(sample))


def fingerprints(sample: Sample) -> Iterator[bytes]:
    """A hash of each member's input arrays, so a copy under another name is recognised."""
    for member in sample.members or (sample,):
        digest = hashlib.sha1(usedforsecurity=False)
        for name in sorted(member.inputs):
            digest.update(member.inputs[name].tobytes())
        yield digest.digest()
