"""Small files that ask for too much, or for what lies outside their folder."""

import base64
import io
import json
import multiprocessing
import zipfile
from pathlib import Path

import numpy as np
import onnx
import openvino
import pytest
from openvino import opset13

from eightfold.quant import load_model, save_model
from eightfold.quant.formats.c.attachment import attachment
from eightfold.runtime import ModelError
from support.litert import Net
from support.onnx_text import saved, text_model
from support.oracles import run_float

MEMORY = Path("/proc/self/statm")
HUGE = [2**15, 2**15]


def refusal(path, weights=None):
    """The message, from a process that has 256 MiB more and 5 s of CPU time."""
    if not MEMORY.exists():
        pytest.skip("needs Linux")
    import resource

    context = multiprocessing.get_context("fork")
    messages = context.SimpleQueue()

    def run():
        used = int(MEMORY.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
        try:
            load_model(path, weights)
        except ModelError as error:
            messages.put(str(error)[:1000])

    process = context.Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == 0 and not messages.empty()
    return messages.get()


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("y = Relu(x)", {"x": "float[1,3,100000,100000]"}),
        ("y = Relu(x)", {"x": f"float[{','.join('1' * 17)}]"}),
        ("y = Pad(x, p)", {"p": [0, 0, 2**20, 2**20] * 2}),
        ("c = ConstantOfShape(s) y = ReduceSum(c)", {"s": HUGE}),
        ("t = Mul(s, s) c = Expand(k, t) y = ReduceSum(c)", {"s": [180, 180], "k": (1,)}),
        ("c = Add(a, b) y = ReduceSum(c)", {"a": (2**15, 1), "b": (2**15,)}),
        ("m = Neg(n) y = Range(m, n, k)", {"n": 2e8, "k": 1.0}),
        (
            "s = Shape(x) g = Gather(s, i) t = Mul(g, k) y = ConstantOfShape(t)",
            {"x": "float[n,4]", "i": [1, 1], "k": [2**13]},
        ),
    ],
)
def test_onnx_tensors_over_the_limits(body, options, tmp_path):
    assert "over the limit" in refusal(saved(text_model(body, **options), tmp_path))


@pytest.mark.parametrize(
    ("calls", "levels", "cause"), [(10, 10, "once inlined"), (1, 50, "levels"), (1, 0, "itself")]
)
def test_onnx_functions_over_the_limits(calls, levels, cause, tmp_path):
    proto = text_model("y = own.f0(x)")
    proto.opset_import.add(domain="own", version=1)
    for level in range(max(levels, 1)):
        inner = "Relu" if level + 1 == levels else f"own.f{level + bool(levels)}"
        body = " ".join(f"v{at + 1} = {inner}(v{at})" for at in range(calls))
        head = f'<domain: "own", opset_import: ["": 19, "own": 1]> f{level} (v0) => (v{calls})'
        proto.functions.append(onnx.parser.parse_function(f"{head} {{ {body} }}"))
    assert cause in refusal(saved(proto, tmp_path))


def ngraph_constant(shape):
    op = {"name": "c", "op": "Constant", "element_type": "float", "shape": shape, "value": ["1"]}
    return json.dumps([{"ops": [op], "parameters": [], "result": ["c"]}])


def operator_test(shape):
    x = {"data": [1], "dims": [1], "type": "float32"}
    case = {"name": "c", "inputs": [x | {"dims": shape}], "outputs": [x]}
    return json.dumps([{"name": "t", "operator": "Relu", "cases": [case]}])


DEEP = 100_000
TEXTS = {
    "deep.onnxtxt": ("g (" + "seq(" * DEEP, "levels of brackets"),
    "deep.pbtxt": ("graph { " + "node { attribute { g { " * DEEP, "not an ONNX model"),
    "deep.recipe": ("a { " * DEEP, "not a recipe"),
    "deep.json": ("[" * DEEP, "not JSON"),
    "deep.jsonc": ("[" * DEEP, "not JSON"),
    "deep.xml": (
        f'<net version="11"><rt_info>{"<a>" * 5000}{"</a>" * 5000}</rt_info></net>',
        "nested over 32",
    ),
    "wide.json": ("[" + "[]," * 5_000_000 + "[]]", "opening brackets"),
    "entities.xml": ('<!DOCTYPE n [<!ENTITY e SYSTEM "m.bin">]><net>&e;</net>', "XML entities"),
    "filler.recipe": (
        'operand { name: "c" shape { dim: 32768 dim: 16000 } filler { tag: "constant" arg: "1" } }',
        "over the limit",
    ),
    "broadcast.json": (ngraph_constant(HUGE), "over the limit"),
    "declared.jsonc": (operator_test(HUGE), "cannot reshape"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_texts_over_the_limits(name, tmp_path):
    text, cause = TEXTS[name]
    (tmp_path / name).write_text(text)
    assert cause in refusal(tmp_path / name)


@pytest.mark.parametrize(("name", "size"), [("m.onnx", 2**31), ("m.xml", 2**28), ("m.json", 2**28)])
def test_files_over_the_limits(name, size, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(size)
    assert "over the limit" in refusal(tmp_path / name)


def test_a_broadcast_over_the_limit_in_ir_and_tflite(tmp_path):
    model = load_model(saved(text_model("y = Expand(c, s)", c=(1,), s=[77, 77]), tmp_path))
    save_model(model, tmp_path / "m.xml")
    weights = (tmp_path / "m.bin").read_bytes()
    (tmp_path / "m.bin").write_bytes(weights.replace(*(np.int64(n).tobytes() for n in (77, 2**15))))
    assert "over the limit" in refusal(tmp_path / "m.xml")
    net = Net()
    net.save(tmp_path / "m.tflite", net.op("BROADCAST_TO", np.ones(1, "f4"), HUGE))
    assert "over the limit" in refusal(tmp_path / "m.tflite")


def test_limits_of_a_fake_quantize_may_not_broadcast_to_a_huge_table(tmp_path):
    x = opset13.parameter([1], np.float32)
    low, high = np.zeros((2**15, 1), "f4"), np.ones(2**15, "f4")
    rounded = opset13.fake_quantize(x, low, high, low, high, 256)
    openvino.save_model(openvino.Model(rounded, [x]), tmp_path / "m.xml", compress_to_fp16=False)
    assert "over the limit" in refusal(tmp_path / "m.xml")


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [("<f4", (2**40,), "cut off|over the limit"), ("|O", (2,), "object")],
)
def test_weights_are_neither_unpickled_nor_taken_at_their_word(descr, shape, cause, tmp_path):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("w.npy", member.getvalue() + bytes(16))
    path = saved(text_model("y = Mul(x, w)", "float[n] w, float[2]"), tmp_path)
    message = refusal(path, tmp_path / "w.npz")
    assert "w.npz" in message and any(words in message for words in cause.split("|"))


PREPROCESSING = '{"mean": [0], "std": [1], "shape": [%s]}'


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("eightfold.preprocessing", "[" * DEEP),
        ("eightfold.preprocessing", PREPROCESSING % "Infinity"),
        ("eightfold.preprocessing", PREPROCESSING % "-2"),
        ("eightfold.unrounded_ranges", "[" * DEEP),
        ("eightfold.channels_last", "[" * DEEP),
        ("openvino.aliases.x", "[" * DEEP),
    ],
    ids=range(6),
)
def test_damaged_metadata_is_named(key, value, tmp_path):
    model = load_model(saved(text_model("y = Relu(x)", "float[n]"), tmp_path))
    model.metadata_props[key] = value
    with pytest.raises(ModelError, match=key):
        save_model(model, tmp_path / ("m.xml" if "openvino" in key else "m.tflite"))


def with_external_tensor(place, location):
    """A model whose constant 'c', of two floats, is kept at `location`."""
    value = "Constant<value=float[2] c {0, 0}>()"
    branch = f"g () => (float[2] a) {{ a = {value} }}"
    bodies = {
        "initializer": "y = Identity(c)",
        "attribute": f"y = {value}",
        "body": f"y = If<then_branch={branch}, else_branch={branch}>(yes)",
        "function": "y = own.f(x)",
    }
    proto = text_model(bodies[place], c=(2,), yes=True)
    proto.opset_import.add(domain="own", version=1)
    head = '<domain: "own", opset_import: ["": 19]> f (x) => (a)'
    proto.functions.append(onnx.parser.parse_function(f"{head} {{ a = {value} }}"))
    node = proto.functions[0].node[0] if place == "function" else proto.graph.node[0]
    node = node.attribute[0].g.node[0] if place == "body" else node
    tensor = proto.graph.initializer[0] if place == "initializer" else node.attribute[0].t
    tensor.ClearField("raw_data")
    tensor.ClearField("float_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=str(location))
    return proto


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A model's folder, with links to the file 'private' above it."""
    (tmp_path / "private").write_bytes(np.float32([3, 4]).tobytes() * 100)
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(tmp_path / "private")
    (folder / "up").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.mark.parametrize("place", ["initializer", "attribute", "body", "function"])
def test_external_data_comes_from_the_models_folder_alone(place, folder):
    for location in "../private", folder.parent / "private", "link", "up/private":
        with pytest.raises(ModelError, match="outside the model's folder"):
            load_model(saved(with_external_tensor(place, location), folder))
    for location in "private", "n" * 300:  # the first is in the current folder
        with pytest.raises(ModelError, match="is missing"):
            load_model(saved(with_external_tensor(place, location), folder))
    (folder / "private").write_bytes(np.float32([1, 2]).tobytes())
    model = load_model(saved(with_external_tensor(place, "private"), folder))
    assert run_float(model, {"x": np.zeros((1, 4, 6, 7), "f4")})[0].tolist() == [1, 2]


def test_a_bin_may_not_be_a_link_out_of_the_folder(folder):
    save_model(load_model(saved(text_model("y = Add(x, c)", c=(7,)), folder)), folder / "m.xml")
    (folder / "link").replace(folder / "m.bin")
    with pytest.raises(ModelError, match=r"m\.bin is a link that leads outside"):
        load_model(folder / "m.xml")


def test_the_model_in_a_c_file_has_no_external_data(folder):
    *opening, _, closing = attachment(load_model(saved(text_model("y = Relu(x)"), folder)), folder)
    model = with_external_tensor("initializer", "private").SerializeToString()
    (folder / "m.c").write_bytes(b"".join([*opening, base64.encodebytes(model), closing]))
    with pytest.raises(ModelError, match="damaged"):
        load_model(folder / "m.c")
