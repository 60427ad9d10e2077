"""Finds the oldest opset in which nodes, as they stand, mean what they mean now.

Most new versions of an operator only admit more types, inputs or attributes, which its schemas
show. `_NEEDS` has what they do not show.
"""

from collections.abc import Callable, Iterable
from functools import cache

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from .nodes import attribute, operand
from .shapes import infer_shapes, rank_of, size_of

SETTLED_OPSET = 21  # a model that is read goes no lower, since 16-bit activations need it
PORTABLE_OPSET = 23  # every onnxruntime that we allow runs it
FREE_WEIGHTS_IR_VERSION = 4  # from then on, weights need not be listed as inputs
_STUDIED_OPSET = 29  # beyond it, a version with a new attribute may have a new default


def _always(_: ir.Node) -> bool:
    return True


def _has(name: str, *values: object) -> Callable[[ir.Node], bool]:
    return lambda node: attribute(node, name) in values


def _floors_floats(node: ir.Node) -> bool:
    types = [value.dtype for value in node.inputs if value is not None and value.dtype]
    return not attribute(node, "fmod") and any(dtype.is_floating_point() for dtype in types)


def _has_short_mask(node: ir.Node) -> bool:
    mask, keys = size_of(operand(node, 3), -1), size_of(operand(node, 1), -2)
    return mask is not None and keys is not None and mask < keys


def _counts_an_overhang(node: ir.Node) -> bool:
    """Older onnxruntimes divide by the whole kernel there, in their kernel for earlier opsets."""
    return bool(attribute(node, "ceil_mode") and attribute(node, "count_include_pad"))


def _drops_a_window(node: ir.Node) -> bool:
    """One that starts in the padding. No runtime has it, but older shape inference does."""
    kernel = attribute(node, "kernel_shape") if attribute(node, "ceil_mode") else ()
    for axis, taps in enumerate(kernel):
        before, after = attribute(node, "pads", [0, 0] * len(kernel))[axis :: len(kernel)]
        stride, gap = (
            attribute(node, key, [1] * len(kernel))[axis] for key in ("strides", "dilations")
        )
        if size := size_of(node.inputs[0], 2 + axis):
            room = before + size + after - (taps - 1) * gap - 1
            if -(-room // stride) * stride >= before + size:
                return True
    return False


# By operator and version, from 14 on: whether a node means something else in the version before.
_NEEDS: dict[tuple[str, int], Callable[[ir.Node], bool]] = {
    ("Attention", 24): _has_short_mask,
    ("AveragePool", 19): _counts_an_overhang,
    ("BatchNormalization", 14): lambda node: len(node.outputs) > 1,
    ("DFT", 20): _always,
    ("Gemm", 29): lambda node: rank_of(node.inputs[0]) != 2,
    ("GridSample", 20): _always,
    ("GroupNormalization", 21): _always,
    ("HammingWindow", 29): _always,
    ("MeanVarianceNormalization", 29): _always,
    ("Mod", 28): _floors_floats,
    ("Pad", 19): _has("mode", "wrap"),
    ("Resize", 19): _has("coordinate_transformation_mode", "half_pixel_symmetric"),
    ("RoiAlign", 16): _always,
    **{(op, 22): _drops_a_window for op in ("AveragePool", "LpPool", "MaxPool")},
    **{(op, 18): _has("reduction", "max", "min") for op in ("ScatterElements", "ScatterND")},
    **{(op, 29): _has("reduction", "mean") for op in ("ScatterElements", "ScatterND")},
}


def stamp_oldest_opset(model: ir.Model, floor: int) -> None:
    """Gives it the oldest opset and IR version that say the same."""
    if "" in model.opset_imports and not model.functions:
        model.opset_imports[""] = opset = oldest_opset_of(model, floor)
        drop_newer_attributes(model.graph.all_nodes(), opset)
        imports = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
        least = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
        model.ir_version = max(least, FREE_WEIGHTS_IR_VERSION)


def oldest_opset_of(model: ir.Model, floor: int) -> int:
    if (version := model.opset_imports[""]) <= floor:
        return version
    infer_shapes(typed := model.clone())
    return oldest_opset(typed.graph.all_nodes(), version, floor)


def oldest_opset(nodes: Iterable[ir.Node], version: int, floor: int) -> int:
    """From `floor` up to their own `version`. Their values must have types and shapes."""
    oldest = min(floor, version)
    for node in nodes:
        if not node.domain:
            oldest = _oldest_for(node, version, oldest)
    return oldest


def drop_newer_attributes(nodes: Iterable[ir.Node], opset: int) -> None:
    """`opset` is from `oldest_opset`, so these only state their defaults."""
    for node in nodes:
        if not node.domain and (schema := schema_of(node.op_type, opset)):
            for name in node.attributes.keys() - _defaults(schema).keys():
                del node.attributes[name]


@cache
def schema_of(op_type: str, opset: int) -> OpSchema | None:
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


def _oldest_for(node: ir.Node, version: int, floor: int) -> int:
    if (own := schema_of(node.op_type, version)) is None:
        return version
    schema = own
    while (since := schema.since_version) > floor:
        older = schema_of(node.op_type, since - 1)
        needs = _NEEDS.get((node.op_type, since))
        if older is None or (needs and needs(node)) or not _fits(node, own, older, since):
            return since
        schema = older
    return floor


def _fits(node: ir.Node, own: OpSchema, older: OpSchema, since: int) -> bool:
    defaults, known = _defaults(own), _defaults(older)
    if since > _STUDIED_OPSET and defaults != known:
        return False
    if any(attribute(node, name) != defaults.get(name) for name in node.attributes.keys() - known):
        return False
    if (
        not older.min_input <= len(node.inputs) <= older.max_input
        or len(node.outputs) > older.max_output
    ):
        return False
    bound: dict[str, str] = {}
    for values, formals in (node.inputs, older.inputs), (node.outputs, older.outputs):
        for index, value in enumerate(values):
            formal = formals[min(index, len(formals) - 1)]  # the last may repeat
            if value is None or not value.name:
                if formal.option == OpSchema.FormalParameterOption.Single:
                    return False
                continue
            if not isinstance(value.type, ir.TensorType):
                if since <= SETTLED_OPSET:  # later versions add only rare types
                    return False
                continue
            kind = f"tensor({value.type.dtype.name.lower()})"
            differs = formal.is_homogeneous and bound.setdefault(formal.type_str, kind) != kind
            if differs or kind not in formal.types:
                return False
    return True


@cache
def _defaults(schema: OpSchema) -> dict[str, object]:
    """Of every attribute, with None where it has none."""
    protos = {name: found.default_value for name, found in schema.attributes.items()}
    return {
        name: ir.serde.deserialize_attribute(proto).value if proto.name else None
        for name, proto in protos.items()
    }
