"""Changes that keep an input parseable, so that they reach what lies behind the parser."""

import copy
import itertools
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

INTEGERS = [*range(-3, 9), 16, 17, 127, 255, 256, 1000, 2**15, 2**20, 2**28, 2**31 - 1, -(2**31)]
INTEGERS += [2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 1e-45, 1e-30, 1e30, 3e38, float("inf"), float("nan")]
_STRANGERS = [None, True, "", "é層", "*/", 1.5, 10**30, [], {}, [[]], [None], {"": 0}]
_TOKEN = re.compile(rb"-?\d+(?:\.\d+)?|[A-Za-z_][\w./]*")


def number(like: float, rng: random.Random) -> float:
    if isinstance(like, float):
        return rng.choice(FLOATS)
    return rng.choice([like + 1, like - 1, rng.randrange(-2, 6), rng.choice(INTEGERS)])


def packed_number(data: bytes, rng: random.Random) -> bytes:
    """`data` with one element replaced, on a guess at the elements' type."""
    dtype = np.dtype(rng.choice(["i4", "i8", "f4"]))
    array = np.frombuffer(data, dtype, len(data) // dtype.itemsize).copy()
    if array.size:
        at = rng.randrange(array.size)
        new = number(array[at].item(), rng)
        array[at] = np.array(new if isinstance(new, float) else new % 2**64).astype(dtype)
    return array.tobytes() + data[array.nbytes :]


class Trees:
    """Mutates nested dicts, lists and plain objects, with parts that examples have at that key."""

    def __init__(self, examples: Iterable[Any], typed: bool = True) -> None:
        self._typed = typed
        self._parts: dict[str, list[Any]] = defaultdict(list)
        for example in examples:
            for label, holder, key in _slots(example):
                self._parts[label].append(holder[key])

    def mutate(self, tree: Any, rng: random.Random) -> None:
        by_label = defaultdict(list)
        for label, holder, key in _slots(tree):
            by_label[label].append((holder, key))
        if not by_label:
            return
        label = rng.choice(list(by_label))  # so that long lists do not crowd out the rest
        holder, key = rng.choice(by_label[label])
        value, dice = holder[key], rng.random()
        relative, place = rng.choice(by_label[label])
        borrowed = rng.choice(self._parts[label] or [value])
        if dice < 0.1:
            del holder[key]
        elif dice < 0.2 and isinstance(holder, list):
            holder.insert(key, copy.deepcopy(rng.choice([value, borrowed])))
        elif dice < 0.3 and not self._typed:
            holder[key] = copy.deepcopy(rng.choice(_STRANGERS))
        elif dice < 0.8 and isinstance(value, int | float):
            holder[key] = number(value, rng)
        elif dice < 0.8 and isinstance(value, bytes):
            holder[key] = packed_number(value, rng)
        else:
            holder[key] = copy.deepcopy(rng.choice([relative[place], borrowed]))


def _slots(tree: Any, label: str = "") -> Iterator[tuple[str, Any, Any]]:
    holder = getattr(tree, "__dict__", tree)
    if isinstance(holder, dict | list):
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            inner = f"{label.rpartition('.')[2]}.{key}" if isinstance(key, str) else f"{label}[]"
            yield inner, holder, key
            yield from _slots(holder[key], inner)


class Texts:
    """Mutates any text by words and lines, with words that follow the same word in examples."""

    def __init__(self, examples: Iterable[bytes]) -> None:
        self._followers: dict[bytes, dict[bytes, None]] = defaultdict(dict)
        for example in examples:
            words = _TOKEN.findall(example)
            for before, word in itertools.pairwise(words):
                self._followers[before][word] = None

    def mutate(self, text: bytes, rng: random.Random) -> bytes | None:
        tokens, lines = list(_TOKEN.finditer(text)), text.splitlines(keepends=True)
        if len(tokens) < 2:
            return None
        if rng.random() < 0.15:
            at = rng.randrange(len(lines))
            lines[at] *= rng.choice([0, 2])
            return b"".join(lines)
        numbers = [at for at, token in enumerate(tokens) if token[0][:1] in b"-0123456789"]
        if numbers and rng.random() < 0.6:
            token = tokens[rng.choice(numbers)]
            new = str(number(0.0 if b"." in token[0] else int(token[0][:30]), rng)).encode()
        else:
            token = tokens[at := rng.randrange(1, len(tokens))]
            new = rng.choice([*self._followers[tokens[at - 1][0]], rng.choice(tokens)[0], b""])
        return text[: token.start()] + new + text[token.end() :]
