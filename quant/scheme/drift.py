"""Fits each layer's bias, in order, to the input that the quantized layers before it give.

In a channel that mostly holds one value, rounding errors do not average out: they shift the mean
that later layers see. Clipping shifts it too, but is not corrected, because a bias would spread
the loss of a few unimportant large values over every position.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ...calib.collect import collect
from ...calib.moments import PatchMean
from ...calib.observer import layer_input
from ...calib.statistics import Request
from ...datasets import Sample
from ...runtime import Session
from ...runtime.graph.building import Builder
from ...runtime.graph.encoding import Encoding
from ...runtime.graph.foreign import runnable
from ...runtime.graph.layers import Weights, matmul_bias_add
from ...runtime.graph.nodes import is_op, name_of, values_read
from .gates import spell_gate
from .partition import Partition
from .plan import Plan, mean_patch
from .rewrite import absorb_factors, as_written, rewrite

Arrays = dict[str, np.ndarray]


def correct_drift(
    model: ir.Model, parts: Partition, plan: Plan, samples: Sequence[Sample], threads: int
) -> Plan:
    """`plan`, with W @ (the mean input without rounding - the mean input with it) in each bias."""
    request = Request({}, tuple(name_of(layer.outputs[0]) for layer in parts.layers))
    clipped = runnable(_only_clipped(model, parts, plan))
    unrounded = collect(clipped, samples, request, threads).means
    quantized = runnable(rewrite(model, parts, plan))
    by_name = {name_of(layer): layer for layer in parts.layers if not is_op(layer, "MatMul")}
    layers = dict(plan.layers)
    with ThreadPoolExecutor(threads) as pool:
        for node, alive in _run_in_pieces(quantized, set(by_name), samples, pool):
            layer = by_name[name_of(node)]
            source, rounded = layer.inputs[0], layers[layer]
            assert source is not None
            encoding = plan.encodings[parts.owner_of[source]]
            zero_point = as_written(encoding, parts).zero_point
            codes, bias = (_operand_of_dequantize(node, position) for position in (0, 2))

            def mean_of(arrays: Arrays) -> PatchMean:
                x = arrays[name_of(codes)].astype(np.float32) - zero_point  # noqa: B023
                return PatchMean.of(*layer_input(layer, x))  # noqa: B023

            seen, *others = pool.map(mean_of, alive)
            for other in others:
                seen.merge(other)
            wanted = unrounded[name_of(layer.outputs[0])].value
            gap = mean_patch(layer, wanted - seen.value * encoding.scale)
            shift = (rounded.dequantized() @ gap[..., None]).ravel()
            layers[layer] = replace(rounded, bias=rounded.bias + shift)
            bias.const_value = ir.Tensor(layers[layer].integer_bias(encoding), name=bias.name)
    return replace(plan, layers=layers)


def _only_clipped(model: ir.Model, parts: Partition, plan: Plan) -> ir.Model:
    """A float copy with the plan's weights, whose tensors saturate but are not rounded."""
    result = model.clone()
    builder, copy_of = Builder(result.graph), dict(zip(model.graph, result.graph, strict=True))
    values = ir.convenience.create_value_mapping(result.graph)
    absorb_factors(builder, parts, plan, copy_of)
    for layer, rounded in plan.layers.items():
        filters = rounded.dequantized().reshape(rounded.codes.shape)
        has_bias = not is_op(layer, "MatMul") or matmul_bias_add(layer) is not None
        Weights(filters, rounded.bias.astype(np.float32) * has_bias).store(copy_of[layer], builder)
    for gate in plan.gates:
        x, product = values[name_of(gate.source)], copy_of[gate.nodes[-1]]
        factors, own = plan.factors[gate.source], plan.encodings[parts.owner_of[gate.source]]
        for value, encoding in spell_gate(builder, gate, x, product, factors, own):
            _clip(builder, value, value, encoding)
    for name, activation in parts.activations.items():
        value, encoding, maker = values[name], plan.encodings[name], activation.value.producer()
        if maker is not None and parts.maker_of(activation.value) in parts.integer:
            source = copy_of[maker].inputs[0] if parts.absorbed_clamp(activation.value) else value
            _clip(builder, value, source, encoding)
    return result


def _clip(builder: Builder, value: ir.Value, source: ir.Value | None, encoding: Encoding) -> None:
    """The readers of `value` get `source`, clipped to the encoding's range."""
    maker, uses = value.producer(), tuple(value.uses())
    assert maker is not None
    builder.before = maker
    bounds = [builder.constant(end, dtype=np.float32) for end in encoding.range]
    clip = builder.node("Clip", [source, *bounds])
    builder.graph.insert_after(maker, clip)
    for reader, index in uses:
        reader.replace_input_with(index, clip.outputs[0])


def _operand_of_dequantize(node: ir.Node, position: int) -> ir.Value:
    value = node.inputs[position]
    maker = None if value is None else value.producer()
    assert maker is not None and maker.inputs[0] is not None
    return maker.inputs[0]


def _run_in_pieces(
    model: ir.Model, stops: set[str], samples: Sequence[Sample], pool: ThreadPoolExecutor
) -> Iterator[tuple[ir.Node, list[Arrays]]]:
    """Pauses before each node in `stops`, with the tensors of each sample that are still needed.

    Pieces are cut between a Q and its DQ, so the tensors held are mostly 8-bit codes.
    """
    varying, repeated = set(model.graph.inputs), set()
    for node in model.graph:
        if is_op(node, "DequantizeLinear") or varying.isdisjoint(values_read(node)):
            repeated.add(node)  # by every piece that needs it
        if not varying.isdisjoint(values_read(node)):
            varying.update(node.outputs)

    def with_repeats(node: ir.Node) -> list[ir.Node]:
        producers = dict.fromkeys(value.producer() for value in values_read(node) if value)
        makers = [maker for maker in producers if maker is not None and maker in repeated]
        return [found for maker in makers for found in with_repeats(maker)] + [node]

    order = [node for node in model.graph if node not in repeated]
    last_read = {
        v: at for at, n in enumerate(order) for m in with_repeats(n) for v in values_read(m)
    }
    alive, start = [dict(sample.inputs) for sample in samples], 0
    held = list(model.graph.inputs)
    for at, node in enumerate(order):
        if name_of(node) not in stops:
            continue
        piece = list(dict.fromkeys(m for n in order[start:at] for m in with_repeats(n)))
        made = [v for n in order[start:at] for v in n.outputs if last_read.get(v, -1) >= at]
        session = _session(model, piece, held, made) if made else None
        held = [value for value in held if last_read.get(value, -1) >= at] + made

        def advance(arrays: Arrays) -> None:
            if session is not None:  # noqa: B023
                arrays |= session.run({n: arrays[n] for n in session.input_names})  # noqa: B023
            for name in arrays.keys() - set(map(name_of, held)):  # noqa: B023
                del arrays[name]

        list(pool.map(advance, alive))
        start = at
        yield node, alive


def _session(
    model: ir.Model, nodes: list[ir.Node], held: list[ir.Value], outputs: list[ir.Value]
) -> Session:
    read = dict.fromkeys(value for node in nodes for value in values_read(node) if value)
    view = ir.GraphView(
        [value for value in held if value in read],
        outputs,
        nodes=nodes,
        initializers=[value for value in read if value.is_initializer()],
        opset_imports=model.opset_imports,
        name="piece",
    )
    return Session(ir.Model(view.clone(), ir_version=model.ir_version), threads=1)
