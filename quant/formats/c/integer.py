"""Calls of the integer kernels, one function for each kind of node in a native graph.

The runtime's uint8 codes are int8 here, 128 lower. Tensors have their channels last.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....runtime import ModelError
from ....runtime.fixed_point import BLEND_BITS, SHARE_BITS, Terms, blend_weights
from ....runtime.fixed_ratios import Ratio
from ....runtime.native_graph import TYPES, NativeGraph, NativeNode
from ..common.files import naming
from . import wide
from .calls import NativeCall, pairing_fields, ratio_fields
from .layers import conv
from .listing import Buffer, Calls
from .moves import rearranged


def add_calls(body: Calls, native: NativeGraph, buffers: dict[int, Buffer]) -> None:
    """`buffers` maps slot numbers to buffers. It holds the inputs', and the results' are added."""
    for node in native.nodes:
        body.layer = node.name
        with naming(f"node '{node.name}'"):
            buffers[node.output] = _KINDS[node.kind](_step(body, native, node, buffers))


def _constant(step: NativeCall, key: str) -> Buffer:
    codes = step.fields[key]
    return Buffer.holding(signed(codes) if step.dtype == np.int8 else codes.astype(np.uint16))


def signed(codes: np.ndarray) -> np.ndarray:
    return (codes.astype(np.uint8) ^ 128).view(np.int8)


def _step(
    body: Calls, native: NativeGraph, node: NativeNode, buffers: dict[int, Buffer]
) -> NativeCall:
    kind, *extents = native.tensors[node.output]
    inputs = [buffers[number] for number in node.inputs]
    given = [native.tensors[number][1:] for number in node.inputs]
    wider = np.int32 if node.kind == "conv" else np.uint16  # the runtime holds both in int32
    dtype = wider if TYPES[kind] == np.int32 else np.int8
    return NativeCall(body, node.fields, inputs, given, tuple(extents), dtype)


def _ratios(real: np.ndarray) -> dict[str, np.ndarray]:
    multipliers, shifts = Ratio.of(real)
    return {"multipliers": multipliers.astype(np.int32), "shifts": shifts.astype(np.uint8)}


def _average_pool(step: NativeCall) -> Buffer:
    if np.uint16 in (step.dtype, step.inputs[0].dtype):
        return wide.mean(step)
    rows, columns = (step.window[axis] for axis in ("rows", "columns"))
    if math.prod(min(span["size"], span["kernel"]) for span in (rows, columns)) * 255 >= 2**31:
        raise ModelError("its sums could overflow 32 bits. Pool in two steps.")
    ratios = step.fields["multiplier"]
    varies = bool(np.ptp(ratios))
    return step.call(
        "average_pool",
        window=step.window,
        input_zero=step.zero("input_zero"),
        ratio_step=varies,
        **_ratios(ratios if varies else ratios[:1]),
        rounding=step.rounding,
    )


def _add(step: NativeCall) -> Buffer:
    fields, a_is_sums = step.fields, step.inputs[0].dtype == np.int32
    ratios = fields["a_ratio"], fields["b_ratio"].item()
    terms = Terms.of(*ratios, fields["offset"].item(), a_is_sums)
    offset = terms.offset + 128 * (terms.b + (0 if a_is_sums else terms.a.item(0)))
    common = {"b_multiplier": terms.b, "offset": offset, "shift": terms.shift}
    common |= {"pairing": pairing_fields(step.extents, step.given), "rounding": step.rounding}
    if terms.is_wide:
        return step.call("add_wide", a_multipliers=terms.a, a_is_sums=a_is_sums, **common)
    if step.given[0] == step.given[1]:
        one_row = (1, 1, 1, math.prod(step.extents))
        common["pairing"] = pairing_fields(one_row, [one_row] * 2)
    return step.call("add", a_multiplier=terms.a.item(0), **common)


def _multiply(step: NativeCall) -> Buffer:
    return step.call(
        "multiply",
        pairing=pairing_fields(step.extents, step.given),
        a_zero=step.zero("zero"),
        b_zero=step.zero("other_zero"),
        **ratio_fields(step.fields["ratio"]),
        rounding=step.rounding,
    )


def _prelu(step: NativeCall) -> Buffer:
    return step.call(
        "prelu",
        size=math.prod(step.extents),
        slopes=step.fields["below"].size,
        input_zero=step.zero("zero"),
        **_ratios(np.append(step.fields["below"], step.fields["above"])),
        rounding=step.rounding,
    )


def _softmax(step: NativeCall) -> Buffer:
    return step.call(
        "softmax",
        pixels=math.prod(step.extents[:3]),
        channels=step.extents[3],
        share_bits=SHARE_BITS,
        **ratio_fields(step.fields["steps_in_one"], SHARE_BITS),
        powers=step.fields["powers"],
        rounding=step.rounding,
    )


def _resize_linear(step: NativeCall) -> Buffer:
    def neighbours(key: str, axis: int) -> dict[str, Any]:
        weights = blend_weights(step.fields[f"{key}_weights"]).astype(np.int16)
        sizes = {"size": step.given[0][axis], "outputs": step.extents[axis]}
        return sizes | {"pairs": step.fields[f"{key}s"], "weights": weights}

    return step.call(
        "resize_linear",
        images=step.extents[0],
        channels=step.extents[3],
        rows=neighbours("row", 1),
        columns=neighbours("column", 2),
        whole_weight=2**BLEND_BITS,
        input_zero=step.zero("zero"),
        **ratio_fields(step.fields["scale"], 2 * BLEND_BITS),
        rounding=step.rounding,
    )


def _gather(step: NativeCall) -> Buffer:
    numbers, sources = step.fields["source"], list(step.inputs)
    if numbers.min() < 0:
        numbers, sources = numbers + 1, [_constant(step, "fill"), *sources]
    return rearranged(step.body, sources, numbers)


def _move(
    arrange: Callable[[NativeCall, np.ndarray], np.ndarray],
) -> Callable[[NativeCall], Buffer]:
    """`arrange` gets the numbers of the inputs' elements, joined along the channels."""

    def add(step: NativeCall) -> Buffer:
        numbers, start = [], 0
        for extents in step.given:
            numbers.append(np.arange(start, start := start + math.prod(extents)).reshape(extents))
        return rearranged(step.body, step.inputs, arrange(step, np.concatenate(numbers, axis=3)))

    return add


def _depth_to_space(step: NativeCall, x: np.ndarray) -> np.ndarray:
    (down, across), (top, left) = step.fields["block"], step.fields["corner"]
    images, height, width, _ = x.shape
    x = x.reshape(images, height, width, down, across, -1).swapaxes(2, 3)
    x = x.reshape(images, height * down, width * across, -1)
    return x[:, top : top + step.extents[1], left : left + step.extents[2]]


_KINDS: dict[str, Callable[[NativeCall], Buffer]] = {
    "add": _add,
    "average_pool": _average_pool,
    "attention": wide.attention,
    "concat": _move(lambda _, x: x),
    "constant": lambda s: _constant(s, "codes"),
    "conv": conv,
    "depth_to_space": _move(_depth_to_space),
    "gather": _gather,
    "lookup": lambda s: s.call("lookup", size=s.inputs[0].size, table=signed(s.fields["table"])),
    "max_pool": lambda s: s.call("max_pool", window=s.window),
    "mix": wide.mix,
    "multiply": _multiply,
    "norm": wide.norm,
    "prelu": _prelu,
    "product": wide.product,
    "resize_linear": _resize_linear,
    "resize_nearest": _move(lambda s, x: x[:, s.fields["rows"]][:, :, s.fields["columns"]]),
    "select_channels": _move(lambda s, x: x[..., s.fields["source"]]),
    "softmax": _softmax,
    "split_bytes": wide.split_bytes,
}
