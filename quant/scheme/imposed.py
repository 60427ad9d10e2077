"""Encodings that the target or the graph imposes, whatever they cost."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from ...calib.statistics import Statistics
from ...datasets.preprocessing import WHITE
from ...runtime.graph.affine import affine_of
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.nodes import constant_of, is_op, name_of, sole_consumer
from ...runtime.graph.operators import Role, row_of
from .equalise import Encodings, Factors
from .integer_io import leading_steps, pixel_encoding
from .partition import Partition
from .pixels import Normalisation


def natural_encodings(parts: Partition) -> Encodings:
    """The fixed encodings that TFLite's kernels give to Softmax, Sigmoid and Tanh."""
    encodings = {}
    for name, activation in parts.activations.items():
        maker = activation.value.producer()
        if maker in parts.integer and (natural := row_of(maker).natural_encoding):
            is_last = is_op(maker, "Softmax") or activation.value.is_graph_output()
            if (is_last or parts.profile.natural_encodings) and not parts.profile.symmetric:
                encodings[name] = natural
    return encodings


def table_encodings(parts: Partition) -> Encodings:
    """What an embedding gives has the encoding of its whole table."""
    tables = {node: constant_of(node.inputs[0]) for node in parts.with_role(Role.EMBEDDING)}
    zero_code, ends = (
        parts.profile.zero_code,
        {
            name_of(node.outputs[0]): (table.min(), table.max())
            for node, table in tables.items()
            if table is not None
        },
    )
    if zero_code is None:
        return {name: Encoding.spanning(*own) for name, own in ends.items()}
    return {name: Encoding.covering(*own, zero_point=zero_code) for name, own in ends.items()}


def plain_input_encodings(
    model: ir.Model, parts: Partition, pixels: Mapping[str, Normalisation], statistics: Statistics
) -> Encodings:
    """No image can leave the range of pixels, so its encoding needs no room for unseen values."""
    encodings = {}
    for source in model.graph.inputs:
        steps, made = leading_steps(source), pixels.get(name_of(source))
        name = parts.owner_of.get(steps[-1].outputs[0] if steps else source)
        if made is None or name is None or (normalisation := _after(steps, made)) is None:
            continue
        encoding = pixel_encoding(*normalisation)
        low, high = np.divide(statistics.extremes[name].range, encoding.scale) + encoding.zero_point
        if low > -1 and high < WHITE + 1 and high - low > WHITE / 2:  # arrays may not be images
            encodings[name] = encoding
    return encodings


def _after(steps: Sequence[ir.Node], made: Normalisation) -> tuple[list[float], list[float]] | None:
    """The mean and std that take pixels to the result of `steps`, if any do."""
    mean, std = np.asarray(made.mean, float), np.asarray(made.std, float)
    affines = [affine for node in steps if (affine := affine_of(node))]
    for _, scale, shift in affines:
        if len({len(mean), len(scale), len(shift)} - {1}) > 1 or scale.min() <= 0:
            return None
        mean, std = np.broadcast_arrays(mean - shift * std / scale, std / scale)
    if affines:  # float32 constants blur a whole-number mean, and a std that all channels share
        mean, std = mean.round(2), np.where(np.isclose(std, std[0], 1e-4, 0), std[0], std)
    return mean.tolist(), std.tolist()


def share_concat_encodings(
    parts: Partition, encodings: Encodings, factors: Factors, fixed: Collection[str]
) -> None:
    """A tensor that is only concatenated takes the result's encoding, so it is rounded once."""
    for name, activation in reversed(parts.activations.items()):
        reader = None if name in fixed else sole_consumer(activation.value)
        if reader is None or not is_op(reader, "Concat") or reader not in parts.integer:
            continue
        encoding = encodings[parts.owner_of[parts.result_of(reader)]]
        top = encoding.range[1] * np.max(factors.get(activation.value, 1))
        clamps = encoding.range[0] == 0 and top <= activation.ceiling * (1 + 1e-6)
        if clamps or not parts.absorbed_clamp(activation.value):
            encodings[name] = encoding
