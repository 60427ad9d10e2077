"""Makes one node of a norm or a GELU that is spelled out."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...runtime import ModelError
from ...runtime.graph.building import Builder, replace_node
from ...runtime.graph.chains import evaluated
from ...runtime.graph.nodes import is_op, made_by, name_of
from ...runtime.graph.norms import NORM_OPSETS, Norm
from ...runtime.graph.operators import Trait
from ...runtime.graph.shapes import infer_shapes, rank_of, shape_of
from ...runtime.graph.walks import producer_before
from .functions import (
    ARITHMETIC,
    REDUCTIONS,
    computed_from,
    constants_of,
    reduced_axes,
    results_at,
    standard_scores,
)
from .opsets import with_opset
from .permutations import inverse

FUSED_NAMES_KEY = "fused_names"  # in a node's `meta`, so that --keep-float still finds its parts
_OPSETS = NORM_OPSETS | {"Gelu": 20}
_IN_A_NORM = (*ARITHMETIC, *REDUCTIONS, "Max", "Reciprocal", "Relu", "Reshape", "Sqrt", "Unsqueeze")
_OPEN_SIZE = 3  # stands for a size that the model leaves open
_GELU_PROBE = np.linspace(-8, 8, 65)


class Fusion(NamedTuple):
    """`write` gives the value that replaces the result of the last of `nodes`."""

    op_type: str
    nodes: Sequence[ir.Node]
    write: Callable[[Builder, str], ir.Value]


def with_fusions(model: ir.Model) -> tuple[ir.Model, bool]:
    """The model, or a copy with the opset that they need, and whether it changed."""
    found = list(_fusions(model.graph))
    opset = max((_OPSETS[fusion.op_type] for fusion in found), default=0)
    if opset > model.opset_imports[""]:
        with contextlib.suppress(ModelError):  # they then stay as they are
            model = with_opset(model, opset)
            infer_shapes(model)
            return model, True
    builder, changed = Builder(model.graph), False
    for fusion in _fusions(model.graph) if found else ():  # each sees the graph as it is by then
        if _OPSETS[fusion.op_type] <= model.opset_imports[""]:
            builder.before, changed = fusion.nodes[-1], True
            name = f"{name_of(fusion.nodes[-1])}.{fusion.op_type}"
            result = fusion.write(builder, name)
            if fused := producer_before(result, Trait.TRANSPOSING):
                fused.meta[FUSED_NAMES_KEY] = list(map(name_of, fusion.nodes))
            replace_node(fusion.nodes[-1], result)
    return model, changed


def _fusions(graph: ir.Graph) -> Iterator[Fusion]:
    taken: set[ir.Node] = set()
    for node in list(graph):
        if node in taken:
            continue
        if is_op(node, *REDUCTIONS):
            found = (_norm_of(x, node) for x in _sources(node, steps=1))
        elif is_op(node, "Erf", "Tanh"):
            found = map(_gelu_of, _sources(node, steps=5))
        else:
            found = iter([_group_norm_of(node)])
        if fusion := next(filter(None, found), None):
            taken.update(fusion.nodes)
            yield fusion


def _sources(node: ir.Node | None, steps: int) -> Iterator[ir.Value]:
    """The node's input, and the tensors that a few steps of arithmetic make it from."""
    computed = (v for v in (node.inputs if node else ()) if v and v.const_value is None)
    if (x := next(computed, None)) and x.dtype == ir.DataType.FLOAT:
        yield x
        yield from _sources(made_by(x, *ARITHMETIC), steps - 1) if steps else ()


def _gelu_of(x: ir.Value) -> Fusion | None:
    nodes = computed_from(x, (*ARITHMETIC, "Erf", "Tanh"))
    results = results_at(x, nodes, _GELU_PROBE)
    for (at, node), form in itertools.product(enumerate(results), ("none", "tanh")):
        if any(c.size > 1 or c.ndim > (rank_of(x) or 0) for c in constants_of([node])):
            break
        wanted = evaluated(ir.node("Gelu", [], {"approximate": form}), _GELU_PROBE)
        if np.allclose(results[node], wanted, 0, 1e-4):
            return Fusion("Gelu", nodes[: at + 1], partial(_write_gelu, x, form))
    return None


def _write_gelu(x: ir.Value, form: str, builder: Builder, name: str) -> ir.Value:
    return builder.op("Gelu", x, name=name, approximate=form)


def _norm_of(x: ir.Value, reduction: ir.Node) -> Fusion | None:
    """The longest run of nodes from `x` that is a norm over the axes of `reduction`."""
    nodes, sizes = computed_from(x, _IN_A_NORM), shape_of(x)
    if not sizes or not any(is_op(node, "Sqrt", "Pow") for node in nodes):
        return None
    shape, axes = [size or _OPEN_SIZE for size in sizes], reduced_axes(reduction, len(sizes))
    probes = np.random.default_rng(0).normal(1, 1, (2, *shape))
    shifts, firsts = (results_at(x, nodes, probe) for probe in (0 * probes[0], probes[0]))
    numbers = (c.item() for c in constants_of(nodes) if c.size == 1 and c.dtype.kind == "f")
    for epsilon in sorted({number for number in numbers if 0 < number < 0.1}):
        quiet = probes[1] * epsilon**0.5
        seconds = results_at(x, nodes, quiet)
        for node, centres in itertools.product(reversed(seconds), (True, False)):
            if seconds[node].shape != quiet.shape:
                continue
            standard = partial(standard_scores, axes=axes, epsilon=epsilon, centres=centres)
            gain = (firsts[node] - shifts[node]) / standard(probes[0])
            if not np.allclose(gain * standard(quiet) + shifts[node], seconds[node], 1e-5, 1e-7):
                continue
            norm = Norm(_collapsed(gain), _collapsed(shifts[node]), epsilon, centres=centres)
            if form := _form_of(norm, sizes, axes):
                return Fusion(form[0], nodes[: nodes.index(node) + 1], partial(_write, x, *form))
    return None


def _collapsed(array: np.ndarray) -> np.ndarray:
    """With a length of 1 for each axis along which it does not vary."""
    for axis in range(array.ndim):
        if np.allclose(array, mean := np.median(array, axis, keepdims=True), 1e-3, 1e-7):
            array = mean
    return array.astype(np.float32)


def _form_of(
    norm: Norm, sizes: Sequence[int | None], axes: Sequence[int]
) -> tuple[str, Norm, list[int]] | None:
    """The operator, its constants, and the order of axes in which it wants its input."""
    gain, shift = np.broadcast_arrays(norm.gain, norm.shift)
    varying = {axis for axis, size in enumerate(gain.shape) if size > 1}
    kept = [axis for axis in range(len(sizes)) if axis not in axes]
    channels = [*varying] or kept[1:]
    is_of_images = len(axes) > 1 or not varying <= set(axes) or None in (sizes[a] for a in axes)
    if is_of_images and len(channels) == 1 and kept in ([0], [0, *channels]) and channels != [0]:
        op_type = "InstanceNormalization" if kept[1:] else "GroupNormalization"
        order, own = [0, *channels, *(a for a in axes if a not in channels)], channels
    elif varying <= set(axes):
        op_type = "LayerNormalization" if norm.centres else "RMSNormalization"
        order, own = [*kept, *axes], axes
    else:
        return None
    shape = [sizes[axis] or 0 for axis in own]
    if not all(shape) or not (norm.centres or (op_type == "RMSNormalization" and not shift.any())):
        return None
    gain, shift = (
        np.broadcast_to(part.reshape([part.shape[a] for a in own]), shape) for part in (gain, shift)
    )
    groups = int(op_type == "GroupNormalization")
    return op_type, Norm(gain, shift, norm.epsilon, groups, norm.centres), order


def _write(
    x: ir.Value, op_type: str, norm: Norm, order: list[int], builder: Builder, name: str
) -> ir.Value:
    is_moved = order != sorted(order)
    x = builder.op("Transpose", x, name=f"{name}.input", perm=order) if is_moved else x
    attributes = {
        "GroupNormalization": {"num_groups": norm.groups},
        "InstanceNormalization": {},
    }.get(op_type, {"axis": -norm.gain.ndim})
    node = builder.node(op_type, [x], name, epsilon=norm.epsilon, **attributes)
    norm.store(node, builder)
    y = node.outputs[0]
    return builder.op("Transpose", y, name=f"{name}.output", perm=inverse(order)) if is_moved else y


def _group_norm_of(node: ir.Node) -> Fusion | None:
    """A norm of rows that a Reshape made of each group's channels, and the way back."""
    norm, inward = Norm.of(node), node
    if not (norm and norm.centres):
        return None
    while inward is not None and not is_op(inward, "Reshape"):
        inward = made_by(inward.inputs[0], "Reshape", "Transpose")
    x, rows = inward and inward.inputs[0], node.inputs[0]
    if not (x and rows) or len(sizes := shape_of(x) or ()) < 3:
        return None
    leading = (shape_of(rows) or (None,))[1 : -norm.gain.ndim]
    groups = norm.groups or math.prod(size or 0 for size in leading)
    for axis in (1, len(sizes) - 1):
        channels = sizes[axis] or 0
        fits = groups and channels % groups == 0 and groups < channels + bool(norm.groups)
        if fits and (fusion := _as_group_norm(x, axis, replace(norm, groups=groups))):
            return fusion
    return None


def _as_group_norm(x: ir.Value, axis: int, norm: Norm) -> Fusion | None:
    nodes = computed_from(x, ("Add", "Mul", "Reshape", "Shape", "Transpose", *NORM_OPSETS))
    shape = [size or _OPEN_SIZE for size in shape_of(x) or ()]
    order = [0, axis, *(other for other in range(1, len(shape)) if other != axis)]
    probe = np.random.default_rng(0).normal(1, 1, shape)
    shifts, results = (results_at(x, nodes, array) for array in (0 * probe, probe))
    scores = standard_scores(norm.lines(probe.transpose(order)), (1,), norm.epsilon, True)
    for node in (node for node in reversed(results) if results[node].shape == probe.shape):
        shift = shifts[node].transpose(order)
        gain = (results[node].transpose(order) - shift) / scores.reshape(shift.shape)
        parts = [_collapsed(part) for part in (gain, shift)]
        if all(part.size == part.shape[1] for part in parts):
            gain, shift = (np.broadcast_to(part.ravel(), shape[axis]) for part in parts)
            form = "GroupNormalization", replace(norm, gain=gain, shift=shift), order
            return Fusion(form[0], nodes[: nodes.index(node) + 1], partial(_write, x, *form))
    return None
