"""Each model format as a tree that can be mutated, and back."""

import base64
import io
import json
import random
import zipfile
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from google.protobuf.message import Message
from mutations import Texts, Trees, packed_number

Mutate = Callable[[bytes, random.Random], bytes | None]
Seeds = Callable[[], Iterable[bytes]]
BIN_MARK = b"\0bin\0"  # between the .xml and the .bin of one input


def _through(
    decode: Callable[[bytes], Any], encode: Callable[[Any], bytes], seeds: Seeds, typed: bool = True
) -> Mutate:
    trees = cache(lambda: Trees(map(decode, seeds()), typed))

    def mutate(data: bytes, rng: random.Random) -> bytes | None:
        mutator = trees()
        try:
            tree = decode(data)
            mutator.mutate(tree, rng)
            return encode(tree)
        except Exception:  # the input or its mutant has no such form, so bytes are changed instead
            return None

    return mutate


def _fields(value: Any) -> Any:
    if isinstance(value, Message):
        return {field.name: _fields(inner) for field, inner in value.ListFields()}
    return value if isinstance(value, str | bytes | int | float) else [*map(_fields, value)]


def onnx_binary(seeds: Seeds) -> Mutate:
    return _through(
        lambda data: _fields(onnx.ModelProto.FromString(data)),
        lambda tree: onnx.ModelProto(**tree).SerializeToString(),
        seeds,
    )


def c_comment(seeds: Seeds) -> Mutate:
    def split(data: bytes) -> tuple[bytes, bytes]:
        head, mark, encoded = data.rpartition(b"`verify`.\n")
        return head + mark, base64.b64decode(encoded.partition(b"*/")[0] + b"==")

    inner = onnx_binary(lambda: (split(seed)[1] for seed in seeds()))

    def mutate(data: bytes, rng: random.Random) -> bytes | None:
        try:
            head, model = split(data)
        except ValueError:
            return None
        changed = inner(model, rng)
        return changed and head + base64.encodebytes(changed) + b"*/\n"

    return mutate


def _with_lists(item: Any) -> Any:
    if isinstance(item, list):
        return [*map(_with_lists, item)]
    if isinstance(item, np.ndarray):
        return item.tobytes() if item.dtype == np.uint8 else item.tolist()
    for key, value in getattr(item, "__dict__", {}).items():
        setattr(item, key, _with_lists(value))
    return item


def tflite(seeds: Seeds) -> Mutate:
    def decode(data: bytes) -> Any:
        return _with_lists(schema.ModelT.InitFromPackedBuf(data, 0))

    def encode(model: Any) -> bytes:
        for buffer in model.buffers:
            buffer.data = buffer.data and np.frombuffer(buffer.data, np.uint8)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    return _through(decode, encode, seeds)


def json_tree(seeds: Seeds) -> Mutate:
    return _through(json.loads, lambda tree: json.dumps(tree).encode(), seeds, typed=False)


def text(seeds: Seeds) -> Mutate:
    texts = cache(lambda: Texts(seed.partition(BIN_MARK)[0] for seed in seeds()))

    def mutate(data: bytes, rng: random.Random) -> bytes | None:
        words, mark, weights = data.partition(BIN_MARK)
        if weights and rng.random() < 0.25:
            return words + mark + packed_number(weights, rng)
        changed = texts().mutate(words, rng)
        return changed and changed + mark + weights

    return mutate


def npz() -> Mutate:
    """Changes a member's header and mends the archive's checksum."""

    def mutate(data: bytes, rng: random.Random) -> bytes | None:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                members = {name: archive.open(name).read(4096) for name in archive.namelist()}
            name = rng.choice(list(members))
        except Exception:  # as above
            return None
        magic, (header, _, body) = members[name][:8], members[name][10:].partition(b"\n")
        header = (Texts([header, b"descr O descr U descr V"]).mutate(header, rng) or b"") + b"\n"
        members[name] = magic + len(header).to_bytes(2, "little") + header + body
        with zipfile.ZipFile(file := io.BytesIO(), "w", rng.choice([0, 8, 12, 14])) as archive:
            for name, content in members.items():
                archive.writestr(name or "w", content)
        return file.getvalue()

    return mutate
