"""Files, inputs, changing sizes, threads and forks."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from eightfold.runtime import FloatExecutor, ModelError, Session, available_isas
from eightfold.runtime.timing import time_layers
from support.float_networks import FloatBuilder
from support.networks import PAD1, residual_network
from support.onnx_text import text_model
from support.oracles import run_onnxruntime
from support.qdq import QdqBuilder


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], strict=True)


@pytest.fixture
def mixed():
    """A builder, and its model of open sizes with a float operator in the middle."""
    b = QdqBuilder()
    x = b.conv(b.input((1, 3, 40, 40), declared=["n", 3, "h", "w"]), 48, (3, 3), pads=PAD1)
    y = b.round(b.node("LRN", x, size=3), 0.02, channels=48)
    return b, b.model(b.conv(y, 48, (3, 3), pads=PAD1), x)


def test_open_sizes_keep_only_a_few_executables(mixed):
    b, model = mixed
    session, reference = Session(model, 2), Session(model, isa="reference")
    for shape in [(1, 3, 5 + i, 30 - i) for i in range(6)] + [(3, 3, 1, 1), (1, 3, 5, 30)]:
        feeds = {"x0": b.rng.normal(size=shape).astype(np.float32)}
        assert_same(session.run(feeds), reference.run(feeds))
    assert len(session._whole._executables) == 4


def test_any_float_array_gives_the_same_answer(mixed):
    b, model = mixed
    session, x = Session(model), b.feeds["x0"]
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for array in (np.asfortranarray(x), x.astype(np.float64), x.astype(">f4"), unaligned):
        assert_same(session.run({"x0": array}), session.run(b.feeds))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, r"takes \['x0'\]"),
        ({"x0": np.zeros((1, 8, 8, 3), np.float32)}, r"shape \[1, 8, 8, 3\]"),
        ({"x0": np.zeros((1, 3, 8, 8), np.uint8)}, "Convert it to float32"),
        ({"x0": np.zeros((0, 3, 8, 8), np.float32)}, "empty"),
    ],
)
def test_wrong_input_is_named(mixed, feeds, message):
    with pytest.raises(ModelError, match=message):
        Session(mixed[1]).run(feeds)


def test_missing_instruction_set_lists_the_choices(mixed):
    assert available_isas()[-1] == "portable"
    with pytest.raises(ModelError, match=r"cannot run 'sse9'.*portable, reference"):
        Session(mixed[1], isa="sse9")


def test_callers_on_several_threads_get_their_own_answers(mixed):
    b, model = mixed
    sizes = [b.rng.normal(size=(1, 3, 20 + i % 6, 24)).astype(np.float32) for i in range(24)]
    feeds = [{"x0": x} for x in sizes]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(Session(model, 2).run, feeds))
    alone = Session(model)
    for result, given in zip(results, feeds, strict=True):
        assert_same(result, alone.run(given))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_session_runs_and_ends_in_a_child_forked_during_a_run(mixed):
    b, model = mixed
    sessions = [Session(model, 2), Session(model, 2)]
    expected, _ = (session.run(b.feeds) for session in sessions)
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            sessions[0].run(b.feeds)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(30)
            while sessions:
                assert_same(sessions.pop().run(b.feeds), expected)
            status = 0
        finally:
            os._exit(status)
    stop.set()
    busy.join()
    assert os.waitpid(child, 0)[1] == 0


def test_idle_workers_sleep():
    b = QdqBuilder()
    session = Session(b.model(*residual_network(b)), threads=4)
    session.run(b.feeds)
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.02


@pytest.mark.parametrize("external", [False, True])
def test_file_gives_the_same_as_the_model(tmp_path, external):
    b = QdqBuilder()
    outputs = [*residual_network(b), b.node("Neg", np.ones(9000, np.float32))]
    expected = Session(b.model(*outputs)).run(b.feeds)
    onnx.save(b.proto(*outputs), tmp_path / "é.onnx", save_as_external_data=external)
    assert_same(Session(tmp_path / "é.onnx").run(b.feeds), expected)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_external_data_behind_links_as_in_a_download_cache(tmp_path, link):
    b, blobs, snapshot = QdqBuilder(), tmp_path / "blobs", tmp_path / "snapshot"
    outputs = residual_network(b)
    for folder in blobs, snapshot:
        folder.mkdir()
    onnx.save(b.proto(*outputs), blobs / "m.onnx", save_as_external_data=True, location="m.data")
    for name, blob in {"m.onnx": "0a", "m.data": "1b"}.items():
        link((blobs / name).rename(blobs / blob), snapshot / name)
    assert_same(Session(snapshot / "m.onnx").run(b.feeds), Session(b.model(*outputs)).run(b.feeds))
    os.truncate(blobs / "1b", 100)
    with pytest.raises(
        ModelError, match=r"m\.onnx: its weights file m\.data is missing or too short"
    ):
        Session(snapshot / "m.onnx")
    (snapshot / "m.data").unlink()
    (snapshot / "m.data").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="outside the model's folder"):
        Session(snapshot / "m.onnx")


def test_broken_files_are_named(tmp_path):
    b = QdqBuilder()
    whole = b.proto(*residual_network(b)).SerializeToString()
    for content in (b"", b"<?xml version='1.0'?><net/>", whole[:-40000], b"\xff" * 99):
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(ModelError, match=r"(?s)bad\.onnx.*load_model"):
            Session(tmp_path / "bad.onnx")


def test_profile_names_the_kernels_and_counts_their_work(mixed):
    b, model = mixed
    layers, roofline = time_layers(Session(model, isa="portable"), b.feeds, seconds=0)
    assert [(layer.kernel, layer.macs) for layer in layers if layer.macs] == [
        ("direct", 40 * 40 * 48 * 27),
        ("direct", 40 * 40 * 48 * 48 * 9),
    ]
    assert "float reduce" in [layer.kernel for layer in layers]
    assert min(roofline, *(layer.seconds for layer in layers)) > 0


@pytest.mark.parametrize("after", ["BatchNormalization", "Mul", "Add"])
def test_folding_in_onnxruntime_leaves_the_weights_that_it_was_lent_alone(after):
    b = FloatBuilder()
    b.constant(b.normal(64, 64, 3, 3))  # unused
    x = b.layer(b.image(4096, (2, 2)), 4096, 4096, group=4096)
    by_channel = b.normal(4096, 1, 1)
    model = b.model(b.batch_norm(x, 4096) if after[0] == "B" else b.node(after, x, by_channel))
    for value in model.graph.initializers.values():
        value.const_value = ir.tensor(value.const_value.numpy().copy(), name=value.name)
    before, feeds = ir.to_proto(model), b.samples(1)[0]
    (found,) = Session(model).run(feeds).values()
    assert ir.to_proto(model) == before
    (found_directly,) = FloatExecutor(model).run(feeds).values()
    assert ir.to_proto(model) == before
    np.testing.assert_allclose(
        [found, found_directly], run_onnxruntime(before, feeds) * 2, atol=1e-5
    )


@pytest.mark.parametrize("kind", ["fixed", "open", "mixed", "reference"])
@pytest.mark.parametrize("contents", [b"", bytes(99_999)], ids=["emptied", "overwritten"])
def test_a_session_outlives_its_file(tmp_path, kind, contents):
    b = QdqBuilder()
    x = b.input((1, 64, 6, 6), declared=["n", 64, 6, 6] if kind == "open" else None)
    y = b.conv(x, 64, (3, 3))
    y = b.node("LRN", y, size=3) if kind == "mixed" else y
    onnx.save(b.proto(y), path := tmp_path / "model.onnx")
    session = Session(path, isa="reference" if kind == "reference" else None)
    path.write_bytes(contents)
    assert_same(session.run(b.feeds), Session(b.model(y)).run(b.feeds))


def test_an_integer_model_imports_only_what_it_needs(tmp_path):
    b = QdqBuilder()
    onnx.save(b.proto(b.conv(b.input((1, 3, 4, 4), declared=["n", 3, 4, 4]), 4)), tmp_path / "m")
    script = """if True:
        import sys, numpy
        from eightfold.runtime import Session
        Session(sys.argv[1]).run({"x0": numpy.zeros((2, 3, 4, 4))})
        print(*{"numpy", "onnxruntime", "scipy"} & sys.modules.keys())
    """
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m"], text=True)
    assert printed.split() == ["numpy"]


def test_float_nodes_may_come_in_any_order():
    b = FloatBuilder()
    proto = b.proto(b.layer(b.image(64), 64, 64, then="Relu"))
    feeds = b.samples(1)[0]
    wanted = FloatExecutor(ir.from_proto(proto)).run(feeds)
    proto.graph.node.reverse()
    assert_same(FloatExecutor(ir.from_proto(proto)).run(feeds), wanted)


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_an_input_too_small_for_a_float_pool_is_named(pool):
    body = f"c = Conv(x, w) y = {pool}<kernel_shape=[3,3], strides=[2,2]>(c)"
    session = Session(ir.from_proto(text_model(body, "float[1,3,h,w]", w=(16, 3, 1, 1))))
    assert session.run({"x": np.ones((1, 3, 2, 5), np.float32)})["y"].shape == (1, 16, 1, 2)
    with pytest.raises(ModelError, match=f"1x3x1x5 is too small for {pool} node 'y'"):
        session.run({"x": np.ones((1, 3, 1, 5), np.float32)})


def test_the_check_of_pools_keeps_no_weights():
    body = "v = Constant<value=float{0}>() c = Conv(x, v) h = Cast<to=1>(w) d = Conv(c, h) "
    body += "y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(d)"
    proto = text_model(body, "float[1,64,h,w]", w=np.ones((64, 64, 1, 1), np.float16))
    weights = onnx.numpy_helper.from_array(np.ones((64, 64, 1, 1), np.float32))
    proto.graph.node[0].attribute[0].t.CopyFrom(weights)
    executor, feeds = FloatExecutor(ir.from_proto(proto)), {"x": np.ones((1, 64, 3, 3), "f4")}
    assert len(pickle.dumps(executor._pools)) < 2000
    assert np.array_equal(executor.run(feeds)["y"], run_onnxruntime(proto, feeds)[0])
    with pytest.raises(ModelError, match="too small for MaxPool"):
        executor.run({"x": np.ones((1, 64, 1, 3), np.float32)})


def test_shapes_are_inferred_for_nodes_that_are_out_of_order():
    body = """y = Sin(m) q = QuantizeLinear(x, s) d = DequantizeLinear(q, s)
        v = DequantizeLinear(w, s) m = MatMul(d, v)"""
    model = ir.from_proto(text_model(body, "float[2,3,4]", s=0.5, w=np.eye(4, dtype="i1")))
    session = Session(model)
    got = session.run({"x": np.ones((2, 3, 4), "f4")})["y"]
    np.testing.assert_allclose(got, np.full((2, 3, 4), np.sin(0.5)), rtol=1e-6)
    assert [node.op_type for node in session.float_nodes] == ["Sin"]
    assert model.graph[0].op_type == "Sin"


def test_a_file_of_the_newest_opset_runs(tmp_path):
    body, x = "c = Conv(x, k) f = Flatten(c) y = Gemm(f, w)", {"x": np.ones((1, 4, 6, 7), "f4")}
    old, new = (
        text_model(body, opset=opset, k=(2, 4, 1, 1), w=(84, 3))
        for opset in (17, onnx.defs.onnx_opset_version())
    )
    new.ir_version = onnx.IR_VERSION
    onnx.save(new, tmp_path / "new.onnx")
    found = Session(tmp_path / "new.onnx").run(x)["y"]
    np.testing.assert_allclose(found, run_onnxruntime(old, x)[0], rtol=1e-5)


def test_a_session_recovers_from_a_lack_of_memory(mixed, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    feeds = {"x0": np.ones((1, 3, 8, 8), np.float32)}
    session = Session(mixed[1])
    with monkeypatch.context() as patch:
        patch.setattr("eightfold.runtime.native_runner.executable_of", exhausted)
        with pytest.raises(ModelError, match="out of memory"):
            session.run(feeds)
    assert_same(session.run(feeds), Session(mixed[1]).run(feeds))
