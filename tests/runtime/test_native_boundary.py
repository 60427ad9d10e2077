"""The native core checks a program for itself, whatever the lowering made of the graph.

.ci/sanitize and fuzz/native go further, with random damage to every kind of node.
"""

import numpy as np
import pytest

from eightfold.runtime import _native, available_isas
from eightfold.runtime.native_runner import executable_of
from support.networks import NETWORKS
from support.qdq import QdqBuilder
from support.replay import native_graph


def make_plan(native):
    return executable_of(native, available_isas()[0], _native.ThreadPool(2))


def buffers(native, slots):
    tensors = (native.tensors[slot.number] for slot in slots)
    return [np.zeros(sizes, ["u1", "i1", "i4", "f4", "u1"][kind]) for kind, *sizes in tensors]


def encode(network):
    b = QdqBuilder()
    return native_graph(b.model(*network(b)), b.feeds)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "lstm"}, "a known kind"),
        ({"inputs": []}, "one uint8 input"),
        ({"inputs": [0]}, "one uint8 input"),
        ({"inputs": [999]}, "numbers in range"),
        ({"inputs": [5]}, "computed before it"),
        ({"output": 1}, "an output of its own"),
        ({"weights": np.zeros(7, np.int8)}, "weights that fit"),
        ({"bias": np.zeros(63, np.int32)}, "'bias' of another size"),
        ({"multiplier": np.zeros(64, np.int32)}, "'multiplier' of another size or type"),
        ({"groups": np.int32([2])}, "form its groups"),
        ({"window": np.int32([7, 0, 1, 0] * 2)}, "positive sizes"),
        ({"rounding": np.int32([0, 9, 8])}, "bounds within 8 bits"),
    ],
)
def test_damaged_convolution_is_refused(change, message):
    native = encode(NETWORKS[0])
    stem = native.nodes[1]
    is_field = change.keys() <= stem.fields.keys()
    native.nodes[1] = stem._replace(**{"fields": stem.fields | change} if is_field else change)
    with pytest.raises(ValueError, match=message):
        make_plan(native)


def test_arrays_of_the_wrong_size_or_type_are_refused():
    native = encode(NETWORKS[0])
    plan, (x,) = make_plan(native), buffers(native, native.inputs)
    unaligned = np.frombuffer(bytes(x.nbytes + 1), x.dtype, offset=1)
    for inputs in ([], [x[:, 1:]], [x.astype(np.uint8)], [unaligned]):
        with pytest.raises(ValueError, match="array"):
            plan.run(inputs, buffers(native, native.outputs), False)


def test_outputs_that_cannot_be_written_in_place_are_refused():
    native = encode(NETWORKS[0])
    plan, (y, *others) = make_plan(native), buffers(native, native.outputs)
    for output in (np.frombuffer(y.tobytes(), y.dtype), np.zeros(2 * y.size, y.dtype)[::2], None):
        with pytest.raises(TypeError):
            plan.run(buffers(native, native.inputs), [output, *others], False)


def test_a_tensor_of_an_unknown_type_is_refused():
    native = encode(NETWORKS[0])
    native.tensors[1] = (7, *native.tensors[1][1:])
    with pytest.raises(ValueError, match="known types"):
        make_plan(native)
