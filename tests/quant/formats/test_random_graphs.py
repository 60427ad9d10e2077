import onnx_ir as ir
import pytest

from eightfold.quant import load_model, save_model
from support.oracles import assert_close, random_inputs, run_onnxruntime, run_openvino
from support.random_graphs import random_graph


@pytest.mark.parametrize("seed", range(40))
def test_a_graph_computes_the_same_in_each_format_and_after_reading_it_back(seed, tmp_path):
    model = random_graph(seed)
    inputs = random_inputs(model, seed)
    expected = run_onnxruntime(ir.to_proto(model), inputs)
    for name, run in ("m.onnx", run_onnxruntime), ("m.xml", run_openvino):
        save_model(model, tmp_path / name)
        assert_close(run(tmp_path / name, inputs), expected)
        again = load_model(tmp_path / name)
        assert_close(run_onnxruntime(ir.to_proto(again), inputs), expected)
        assert [(v.name, v.shape) for v in again.graph.outputs] == [
            (v.name, v.shape) for v in model.graph.outputs
        ]
