"""Inlines an ONNX model's local functions, unless that would make too large a graph."""

import graphlib
from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner

from ....runtime import ModelError
from ..common.files import parser_message
from ..common.limits import MAX_DEPTH, MAX_OPERATORS, check_count, check_made

_Key = tuple[str, str, str]


def inline_functions(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Counts the nodes first: ten functions that each call the next ten times are a small file."""
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    calls = {key: [*_operators(function.node)] for key, function in functions.items()}
    try:
        order = [*graphlib.TopologicalSorter(calls).static_order()]
    except graphlib.CycleError as error:
        raise ModelError(
            f"its function '{error.args[1][0][1]}' calls itself. Export the model again."
        ) from error
    nodes, sizes, depths = dict.fromkeys(order, 1), dict.fromkeys(order, 0), dict.fromkeys(order, 0)
    for key in filter(functions.__contains__, order):
        nodes[key] = 1 + sum(nodes[called] for called in calls[key])
        sizes[key] = functions[key].ByteSize() + sum(sizes[called] for called in calls[key])
        depths[key] = 1 + max((depths[called] for called in calls[key]), default=0)
        check_count(depths[key], "levels of functions", MAX_DEPTH)
    used = [*_operators(proto.graph.node)]
    check_count(sum(nodes.get(key, 1) for key in used), "operators once inlined", MAX_OPERATORS)
    check_made(sum(sizes.get(key, 0) for key in used), "its functions, once inlined,")
    try:
        return onnx.inliner.inline_local_functions(proto, convert_version=True)
    except Exception as error:  # its checker, inference and converter share no narrower base
        raise ModelError(
            f"its functions cannot be inlined: {parser_message(error)}\nExport the model again."
        ) from error


def _operators(nodes: Iterable[onnx.NodeProto]) -> Iterator[_Key]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for attribute in node.attribute:
            for body in attribute.g, *attribute.graphs:
                yield from _operators(body.node)
