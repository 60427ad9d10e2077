"""Channel factors across hard-swish, SiLU and Mish."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.datasets import Sample
from eightfold.quant.passes import simplify
from eightfold.quant.scheme.calibration import Settings, calibrate
from eightfold.quant.scheme.gates import find_gates
from eightfold.quant.scheme.partition import partition
from eightfold.quant.scheme.plan import Recipe
from eightfold.quant.scheme.quantizer import Quantizer
from eightfold.quant.scheme.search import GATES, WIDEN
from eightfold.runtime import Session
from eightfold.runtime.graph.nodes import name_of
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder, with_outliers
from support.oracles import run_onnxruntime

f32 = np.float32
UNGATED = Recipe(feedback=True, ranges_by_effect=True, equalise=True)
GATED = replace(UNGATED, gates=True)


def relu6_after_3(b, x):
    return b.node("Clip", b.node("Add", x, f32(3)), f32(0), f32(6))


HARD_SWISH = {
    "HardSwish": lambda b, x: b.node("HardSwish", x),
    "HardSigmoid": lambda b, x: b.node("Mul", b.node("HardSigmoid", x, alpha=1 / 6), x),
    "divided last": lambda b, x: b.node("Div", b.node("Mul", x, relu6_after_3(b, x)), f32(6)),
    "divided first": lambda b, x: b.node("Mul", x, b.node("Div", relu6_after_3(b, x), f32(6))),
    "times 0.1667": lambda b, x: b.node("Mul", b.node("Mul", x, relu6_after_3(b, x)), f32(0.1667)),
}
SILU = {
    "Swish": lambda b, x: b.node("Swish", x),
    "Sigmoid": lambda b, x: b.activate(x, "SiLU"),
}
MISH = {
    "Mish": lambda b, x: b.node("Mish", x),
    "Softplus": lambda b, x: b.node("Mul", x, b.node("Tanh", b.node("Softplus", x))),
}
SPELLINGS = HARD_SWISH | SILU | MISH
OTHERS = {
    "Gelu": lambda b, x: b.node("Gelu", x),
    "another slope": lambda b, x: b.node("Mul", x, b.node("HardSigmoid", x, alpha=0.2)),
    "steeper": lambda b, x: b.node("Mul", x, b.node("Sigmoid", b.node("Mul", x, f32(1.702)))),
}


def uneven(function, opset=21):
    """The channels that `function` reads differ 256-fold in width, and matter alike."""
    b, widths = FloatBuilder(opset=opset), np.geomspace(0.25, 64, 16, dtype=f32)[:, None, None]
    x = b.node("Conv", b.image(size=(8, 8)), b.normal(16, 3, 1, 1) * widths[:, None])
    x = b.node("Conv", function(b, x), np.ones((16, 1, 1, 1), f32) / widths[:, None], group=16)
    return b, b.layer(x, 16, 4)


def samples_of(arrays):
    return [Sample(str(number), x) for number, x in enumerate(arrays)]


def fidelities(b, y, model):
    """On our kernels and in onnxruntime, against float in onnxruntime."""
    x, session = b.samples(6, seed=1), Session(model)
    assert session.float_nodes == []
    wanted, theirs = (
        np.array([run_onnxruntime(proto, one)[0] for one in x])
        for proto in (b.proto(y), ir.to_proto(model))
    )
    return sqnr_db(np.array([session.run(one)[y] for one in x]), wanted), sqnr_db(theirs, wanted)


def gate_count(model):
    return sum(name_of(node).endswith(".gate") for node in model.graph)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_gate_cuts_the_error_several_times_however_it_is_spelled(name):
    b, y = uneven(SPELLINGS[name], opset=24 if name == "Swish" else 19)
    calibrated = calibrate(simplify(b.model(y)), samples_of(b.samples(20)), 20, Settings())
    (gate,) = find_gates(calibrated.planner.parts)
    functions = ("Sigmoid",) if name in SILU else ("Softplus", "Tanh") if name in MISH else ()
    assert gate.form.functions == functions
    plain, gated = (calibrated.rewrite(calibrated.planner.plan(r)) for r in (UNGATED, GATED))
    assert (gate_count(plain), gate_count(gated)) == (0, 1)
    assert min(fidelities(b, y, gated)) > max(fidelities(b, y, plain)) + 10


@pytest.mark.parametrize("name", OTHERS)
def test_a_function_that_only_looks_alike_is_no_gate(name):
    b, y = uneven(OTHERS[name])
    assert find_gates(partition(simplify(b.model(y)))) == []


def test_a_function_whose_inner_tensor_is_an_output_is_no_gate():
    b = FloatBuilder()
    x = b.layer(b.image(), 3, 8)
    inner = b.node("Sigmoid", x)
    model = b.model(b.layer(b.node("Mul", x, inner), 8, 4), inner)
    assert find_gates(partition(simplify(model))) == []


@pytest.mark.parametrize("wide", [["source"], ["result"], ["source", "result"]], ids=" and ".join)
@pytest.mark.parametrize("name", ["HardSwish", "Sigmoid", "Mish"])
def test_16_bits_around_a_gate_do_no_harm_and_on_both_sides_replace_it(name, wide):
    b, y = uneven(SPELLINGS[name])
    calibrated = calibrate(simplify(b.model(y)), samples_of(b.samples(20)), 20, Settings())
    (gate,) = find_gates(calibrated.planner.parts)
    names = frozenset(name_of(getattr(gate, side)) for side in wide)
    plans = [calibrated.planner.plan(replace(GATED, wide=w)) for w in (frozenset(), names)]
    narrow, widened = map(calibrated.rewrite, plans)
    assert set(plans[1].wide) == names
    assert gate_count(widened) == (len(wide) == 1)
    assert min(fidelities(b, y, widened)) > max(fidelities(b, y, narrow)) - 0.5


def test_the_default_effort_takes_gates_and_the_fast_one_does_not():
    b, y = uneven(SPELLINGS["HardSwish"])
    default, fast = (
        Quantizer(b.model(y), samples_of(b.samples(36)), 36, Settings(effort)).best
        for effort in ("default", "fast")
    )
    assert GATES.keys() <= {step.name for step in default.steps if step.kept}
    assert (gate_count(default.model), gate_count(fast.model)) == (1, 0)
    assert min(fidelities(b, y, default.model)) > max(fidelities(b, y, fast.model)) + 10


def test_the_best_effort_is_no_worse_than_the_default_with_gates_and_16_bits():
    b, y = uneven(SPELLINGS["HardSwish"])
    y = with_outliers(b, y, 4, width=48)  # enough work to make a gate worth its time
    results = [
        Quantizer(b.model(y), samples_of(b.samples(36)), 36, Settings(effort)).best
        for effort in ("default", "best")
    ]
    errors = []
    for result in results:
        assert gate_count(result.model) and result.wide
        assert WIDEN in [step.name for step in result.steps if step.kept]
        held = [sample.inputs for sample in result.held_back]
        wanted = [run_onnxruntime(b.proto(y), x)[0] for x in held]
        got = [Session(result.model).run(x)[y] for x in held]
        errors.append(np.mean(10 ** (-sqnr_db(np.array(got), np.array(wanted), (1, 2, 3, 4)) / 20)))
    assert len(results[1].steps) > len(results[0].steps)
    assert errors[1] <= errors[0]
