"""x * gate(x) runs as one step, and gives the bytes of the three operators that it stands for."""

import pytest

from support.operator_checks import check_against_onnxruntime
from support.qdq import QdqBuilder
from support.replay import native_graph


def kinds(b, *outputs):
    return [node.kind for node in native_graph(b.model(*outputs), b.feeds).nodes]


@pytest.mark.parametrize("chain", [(), ("Sigmoid",), ("Softplus", "Tanh")])
@pytest.mark.parametrize("shape", [(2, 1, 5, 7), (1, 16, 19, 17), (2, 40, 9), (1, 4100, 2, 1)])
def test_gate_is_one_step(shape, chain):
    b = QdqBuilder(signed=len(chain) == 1)
    y = b.gate(b.input(shape), *chain, rank=len(shape) - 2)
    assert kinds(b, y) == ["quantize", "gate", "dequantize"]
    check_against_onnxruntime(b, y)


def test_gate_may_come_first_and_have_a_zero_point_and_bounds():
    b = QdqBuilder()
    x = b.input((1, 20, 6, 5))
    gate = b.round(b.node("Relu", b.sums(x, 20, group=20)), 0.01, 77)
    y = b.round(b.node("Mul", gate, x), 0.03)
    assert "gate" in kinds(b, y)
    check_against_onnxruntime(b, y)


def test_what_is_not_quite_a_gate_stays_apart():
    b = QdqBuilder()
    x, other = b.input((1, 8, 6, 5)), b.input((1, 8, 6, 5))
    shared = b.conv(x, 8, group=8)
    gates = [shared, b.conv(other, 8, group=8), b.conv(x, 8), b.conv(x, 8, group=4)]
    gates.append(b.conv(x, 8, (3, 3), group=8, pads=[1] * 4))
    outputs = [b.round(b.node("Mul", x, gate), 0.03) for gate in gates]
    outputs += [shared, b.gate(x, bias=2**24 + 1)]
    assert "gate" not in kinds(b, *outputs)
    b.check(*outputs)
