"""Transformers and hybrids run in integers, and are right in every format."""

import functools

import numpy as np
import pytest

from eightfold.quant import load_model, quantize, save_model
from eightfold.runtime import ModelError, Session
from support import token_networks as networks
from support.c_builds import check_in_c
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder
from support.oracles import run_onnxruntime, run_openvino
from support.qdq import check_isas
from support.tflite_export import float_tensors, operator_kinds, run_as_source

NETWORKS = pytest.mark.parametrize(
    "network",
    [
        networks.vision_transformer,
        networks.convnext,
        networks.shifted_windows,
        networks.image_norms,
    ],
)


class Case:
    def __init__(self, network, opset=14, **options):
        b = FloatBuilder(opset=opset)
        outputs = network(b)
        self.tests = b.samples(6, seed=1)
        self.result = quantize(b.model(*outputs), b.samples(40), threads=1, **options)
        self.expected = np.array([run_onnxruntime(b.proto(*outputs), x)[0] for x in self.tests])

    def decibels(self, run):
        return sqnr_db(np.array([next(iter(run(x))) for x in self.tests]), self.expected)

    def on_our_kernels(self, model=None):
        session = Session(model or self.result.model)
        return self.decibels(lambda x: session.run(x).values())


quantized = functools.cache(Case)


@NETWORKS
def test_it_is_one_native_call(network):
    case = quantized(network)
    check_isas(case.result.model, case.tests[0])
    assert len(Session(case.result.model)._stages) == 1
    assert case.on_our_kernels() > 28
    assert sum(layer.error_share for layer in case.result.report.layers) == pytest.approx(100)
    assert min(layer.weight_sqnr_db for layer in case.result.report.layers) > 25


@NETWORKS
@pytest.mark.parametrize(("suffix", "run"), [(".onnx", run_onnxruntime), (".xml", run_openvino)])
def test_its_files_are_as_good_on_their_own_runtimes(network, suffix, run, tmp_path):
    case = quantized(network)
    case.result.save(path := tmp_path / f"net{suffix}")
    assert case.decibels(lambda x: run(path, x)) > case.on_our_kernels() - 1.5
    read_back = Session(load_model(path))
    assert not read_back.float_nodes
    assert case.on_our_kernels(load_model(path)) == pytest.approx(case.on_our_kernels(), abs=1)


@NETWORKS
def test_it_converts_to_an_integer_tflite(network, tmp_path):
    case = quantized(network)
    save_model(case.result.model, path := tmp_path / "net.tflite")
    assert len(float_tensors(path)) == 2  # its input and its output
    assert case.decibels(lambda x: run_as_source(path, x, "AUTO")) > 27


@NETWORKS
def test_its_c_gives_the_bytes_of_the_fixed_point_mode(network, tmp_path):
    case = Case(network, output=tmp_path / "planned.c", explain=False)
    build = check_in_c(case.result.model, case.tests[0], tmp_path)
    assert case.decibels(lambda x: build.run([*x.values()])) > 27


def test_c_keeps_the_stream_of_a_model_that_was_planned_for_onnx(tmp_path):
    case = quantized(networks.vision_transformer)
    build = check_in_c(case.result.model, case.tests[0], tmp_path)
    assert case.decibels(lambda x: build.run([*x.values()])) > 26


def test_an_8_bit_stream_is_on_offer_and_loses_more():
    narrow = Case(networks.vision_transformer, activations="8", explain=False)
    assert not narrow.result.report.wide_activations
    assert not Session(narrow.result.model).float_nodes
    assert 5 < narrow.on_our_kernels() < quantized(networks.vision_transformer).on_our_kernels() - 6


@pytest.mark.parametrize(
    "options",
    [
        {"activations": "16"},
        {"effort": "fast"},
        {"effort": "best"},
        {"ranges": "percentile"},
        {"max_drop": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("network", [networks.vision_transformer, networks.convnext])
def test_other_settings(network, options):
    assert Case(network, 20, explain=False, **options).on_our_kernels() > 20


@pytest.mark.parametrize("pattern", ["Softmax*", "LayerNorm*", "MatMul1?", "Erf*"])
def test_any_part_can_stay_in_float(pattern):
    case = Case(networks.vision_transformer, 20, keep_float=[pattern], explain=False)
    assert "kept in float on request" in {op.reason for op in case.result.report.float_ops}
    assert case.on_our_kernels() > 26


def test_saved_statistics_give_the_same_file(tmp_path):
    paths = [tmp_path / "first.onnx", tmp_path / "second.onnx"]
    for path in paths:
        case = Case(networks.convnext, stats=tmp_path / "a.stats", output=path, explain=False)
    assert not [warning for warning in case.result.report.warnings if "lacks" in warning]
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_texts_of_any_length_with_an_8_bit_table(tmp_path):
    b = FloatBuilder(opset=13)
    (y,) = networks.text_encoder(b)
    samples = enumerate(networks.texts(40))
    np.savez(tmp_path / "texts.npz", **{f"{k}_{i}": x for i, s in samples for k, x in s.items()})
    quantize(b.model(y), tmp_path / "texts.npz", output=(path := tmp_path / "net.onnx"), threads=1)
    assert path.stat().st_size < 0.4 * b.proto(y).ByteSize()
    session = Session(path)
    assert {node.op_type for node in session.float_nodes} == {"Unsqueeze", "Cast", "Sub", "Mul"}
    batch = {"x0": np.arange(80).reshape(2, 40), "x1": np.int64([[1] * 40, [1] * 9 + [0] * 31])}
    for x in (*networks.texts(4, seed=1), batch):
        (expected,) = run_onnxruntime(b.proto(y), x)
        assert sqnr_db(session.run(x)[y], expected) > 27
        assert sqnr_db(run_onnxruntime(path, x)[0], expected) > 27


def test_a_text_encoder_is_written_as_tflite_and_refused_as_c(tmp_path):
    b = FloatBuilder(opset=17)
    (y,), path = networks.text_encoder(b, declared=None), tmp_path / "net.tflite"
    result = quantize(b.model(y), networks.texts(40, length=12), output=path, explain=False)
    (x,) = networks.texts(1, seed=1, length=12)
    assert sqnr_db(run_as_source(path, x, "AUTO")[0], run_onnxruntime(b.proto(y), x)[0]) > 25
    assert path.stat().st_size < 0.6 * b.proto(y).ByteSize()
    assert "BATCH_MATMUL" in operator_kinds(path)
    with pytest.raises(ModelError, match="reads token numbers or a computed mask"):
        result.save(tmp_path / "net.c")


@NETWORKS
def test_the_float_model_is_recognised_again_from_other_formats(network, tmp_path):
    b = FloatBuilder(opset=14)
    model, (x,) = b.model(*(outputs := network(b))), b.samples(1)
    (expected,) = run_onnxruntime(b.proto(*outputs), x)
    for path in (tmp_path / "net.xml", tmp_path / "net.tflite"):
        save_model(model, path)
        read = load_model(path)
        order = (0, 1, 2, 3) if path.suffix == ".xml" else (0, 2, 3, 1)
        samples = [sample["x0"].transpose(order) for sample in b.samples(24)]
        session = Session(quantize(read, samples, explain=False).model)
        (actual,) = session.run({session.input_names[0]: x["x0"].transpose(order)}).values()
        actual = actual if actual.shape == expected.shape else np.moveaxis(actual, 3, 1)
        assert sqnr_db(actual, expected) > 25
        assert {node.op_type for node in session.float_nodes} <= {"Transpose"}
