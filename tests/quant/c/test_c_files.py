"""The two files: their names, their contents, and how they are read back."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eightfold.quant import load_model, save_model
from eightfold.quant.formats.c.listing import Buffer, Calls
from eightfold.quant.formats.c.moves import rearranged
from eightfold.quant.verify.c_host import HostBuild
from eightfold.runtime import ModelError, Session
from support.c_builds import STRICT, check_in_c, macros_of, output_of
from support.c_networks import detector_head, every_kernel
from support.commands import contents
from support.qdq import QdqBuilder


def one_layer(seed=0, declared=None):
    b = QdqBuilder(seed)
    return b, b.model(b.conv(b.input((1, 3, 6, 5), declared=declared), 4, (3, 3)))


def test_only_two_symbols_come_out_none_goes_in_and_the_sizes_are_true(tmp_path):
    b = QdqBuilder()
    save_model(b.model(*every_kernel(b), *detector_head(b)), tmp_path / "net.c")
    output_of("gcc", *STRICT, "-fno-pic", "-fno-stack-protector", "-c", "net.c", cwd=tmp_path)
    symbols = [line.split() for line in output_of("nm", "-SP", tmp_path / "net.o").splitlines()]
    assert [row[0] for row in symbols if row[1].isupper()] == [b"net_run", b"net_run_int8"]
    macros = macros_of(tmp_path / "net.c")
    writable = [(row[0], int(row[3], 16)) for row in symbols if row[1] in b"bd"]
    assert writable == [(b"arena", macros["NET_ARENA_BYTES"])]
    constant = sum(int(row[3], 16) for row in symbols if row[1] == b"r")
    assert 0.9 * constant < macros["NET_CONSTANT_BYTES"] <= constant  # pointers are larger here


def test_the_header_and_the_kernels_of_one_layer(tmp_path):
    b = QdqBuilder()
    x = b.input((1, 3, 6, 5), scale=0.5, zero=130, declared=["batch", 3, 6, 5])
    save_model(b.model(b.conv(x, 4, (3, 3), zero=0)), tmp_path / "net.c")
    macros = macros_of(tmp_path / "net.c")
    assert (macros["NET_INPUT_SHAPE"], macros["NET_INPUT_SIZE"]) == ([1, 3, 6, 5], 90)
    assert (macros["NET_INT8_INPUT_SCALE"], macros["NET_INT8_INPUT_ZERO_POINT"]) == (0.5, 2)
    assert (macros["NET_INT8_OUTPUT_SCALE"], macros["NET_INT8_OUTPUT_ZERO_POINT"]) == (0.02, -128)
    assert macros["NET_MACS"] == 4 * 3 * 4 * 27
    kernels = re.findall(r"^static void (\w+)", (tmp_path / "net.c").read_text(), re.MULTILINE)
    assert sorted(kernels) == ["conv", "copy", "dequantize", "quantize", "read_patch"]


def test_two_models_link_into_one_program(tmp_path):
    sums = []
    for seed, name in enumerate(["wake word.int8.c", "8é.c"]):
        b, model = one_layer(seed)
        save_model(model, tmp_path / name)
        (y,) = Session(model, isa="fixed-point").run({"x0": 0 * b.feeds["x0"]}).values()
        sums.append(y.flat[0])
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "wake word.int8.h"\n#include "8é.h"\n'
        "static float x[NET_8_INPUT_SIZE], a[WAKE_WORD_INT8_OUTPUT_SIZE], b[NET_8_OUTPUT_SIZE];\n"
        "int main(void) { wake_word_int8_run(x, a); net_8_run(x, b);\n"
        '  printf("%.9g %.9g", a[0], b[0]); }\n',
        encoding="utf-8",
    )
    output_of("cc", *STRICT, *tmp_path.glob("*.c"), "-o", tmp_path / "main")
    assert np.float32(output_of(tmp_path / "main").split()).tolist() == sums != sums[::-1]


def test_a_macro_on_which_two_headers_disagree_is_undefined_and_has_a_longer_name(tmp_path):
    save_model(one_layer()[1], tmp_path / "net.c")
    b = QdqBuilder()
    save_model(b.model(b.conv(b.input((1, 3, 5, 6)), 2)), tmp_path / "net.int8.c")
    expansions = {
        "net_run_int8_OUTPUT_SIZE net_int8_run_OUTPUT_SIZE NET_OUTPUT_SIZE": "48 60 48",
        "net_run_int8_INPUT_SHAPE net_int8_run_INPUT_SHAPE": "{1, 3, 6, 5} {1, 3, 5, 6}",
        "NET_INT8_INPUT_SIZE NET_INT8_INT8_OUTPUT_SIZE": "90 60",
        "NET_INT8_INPUT_SHAPE NET_INT8_OUTPUT_SIZE": "NET_INT8_INPUT_SHAPE NET_INT8_OUTPUT_SIZE",
    }
    for headers in itertools.permutations(["--include=net.h", "--include=net.int8.h"]):
        text = "\n".join(expansions).encode()
        lines = output_of("cc", *STRICT, *headers, "-E", "-P", "-", input=text, cwd=tmp_path)
        assert lines.decode().splitlines()[-4:] == list(expansions.values())


def test_names_stay_in_their_comments(tmp_path):
    names = [
        "*/ int x; /*",
        "a\n#error b",
        "ends\\",
        "tri??/",
        "слой\u202e",
        "/* eightfold-model-1:",
    ]
    b = QdqBuilder()
    x = b.input((1, 2, 3, 3))
    for _ in names:
        x = b.conv(x, 2)
    model = b.model(x)
    for node, name in zip((n for n in model.graph if n.op_type == "Conv"), names, strict=True):
        node.name = name
    model.graph.inputs[0].name, model.graph.outputs[0].name = names[1:3]
    model.metadata_props["eightfold.preprocessing"] = (
        '{"mean": [0],\n"std": [1], "shape": [], "resize": "*/ #error c"}'
    )
    check_in_c(model, {names[1]: b.feeds["x0"]}, tmp_path)
    assert all(text.isascii() for text in contents(tmp_path).values())


@pytest.mark.parametrize("name", ['a"b.c', "a\nb.c", "a\\b.c", "a??=.c"])
def test_a_file_name_that_cannot_be_included_is_refused(name, tmp_path):
    with pytest.raises(ModelError, match="cannot include"):
        save_model(one_layer()[1], tmp_path / name)


def test_neither_file_is_replaced_if_one_cannot_be(tmp_path):
    (tmp_path / "net.c").write_text("old")
    (tmp_path / "net.h").mkdir()
    with pytest.raises(ModelError, match=r"net\.h"):
        save_model(one_layer()[1], tmp_path / "net.c")
    assert contents(tmp_path) == {tmp_path / "net.c": b"old"}


def test_an_open_size_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"'x0'.*--input-shape"):
        save_model(one_layer(declared=[1, 3, "height", 5])[1], tmp_path / "net.c")


def test_a_file_reads_back_with_any_line_endings_and_not_when_cut_off(tmp_path):
    save_model(one_layer()[1], path := tmp_path / "net.c")
    written = contents(tmp_path)
    path.write_bytes(written[path].replace(b"\n", b"\r\n"))
    assert Session(load_model(path)).isa == "fixed-point"
    save_model(load_model(path), path)
    assert contents(tmp_path)[tmp_path / "net.h"] == written[tmp_path / "net.h"]
    for damaged in (written[path][:-100], b"int main(void) {}"):
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match="comment that holds its model"):
            load_model(path)


def test_cc_may_start_with_a_launcher(tmp_path):
    b, model = one_layer()
    check_in_c(model, b.feeds, tmp_path, compiler=["env", "cc", "-O0"])


def test_a_host_build_names_what_is_wrong(tmp_path):
    save_model(one_layer()[1], path := tmp_path / "net.c")
    with pytest.raises(ModelError, match="'no-such-cc' was not found"):
        HostBuild(path, ["no-such-cc"])
    with pytest.raises(ModelError, match="takes the shapes"):
        HostBuild(path, ["cc", "-O0"]).run([np.zeros((1, 3, 2, 2))])
    with pytest.raises(ModelError, match="does not load here"):
        HostBuild(path, ["cc", "-O0", "-c"])
    path.write_text("#error edited")
    with pytest.raises(ModelError, match="edited"):
        HostBuild(path)
    path.with_suffix(".h").unlink()
    with pytest.raises(ModelError, match=r"net\.h is missing"):
        HostBuild(path)


def test_a_model_with_integer_inputs_and_outputs_gets_float_ones(tmp_path):
    b = QdqBuilder(signed=True)
    codes = b.rng.integers(-128, 128, (1, 3, 4, 4)).astype(np.int8)
    x = b.node("DequantizeLinear", b.float_input(codes), np.float32(0.5), np.int8(3))
    model = b.model(b.conv(b.round(x, 0.5, 131, 3), 5).codes)
    build = check_in_c(model, {"x0": (codes - np.float32(3)) / 2}, tmp_path)
    (expected,) = Session(model, isa="fixed-point").run(b.feeds).values()
    np.testing.assert_array_equal(build.run_int8([codes])[0], expected, strict=True)


@pytest.mark.parametrize("dtype, scale", [(np.int32, 0.5), (np.uint8, [0.5, 0.2, 0.1])])
def test_an_integer_input_needs_8_bits_and_one_scale(dtype, scale, tmp_path):
    b = QdqBuilder()
    x = b.node("DequantizeLinear", b.float_input(np.zeros((1, 3, 4, 4), dtype)), np.float32(scale))
    with pytest.raises(ModelError, match=r"input 'x0'.*8 bits and one scale"):
        save_model(b.model(b.conv(b.round(x, 0.5, channels=3), 5)), tmp_path / "net.c")


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60))
def test_loop_nests_copy_any_choice_of_elements(numbers):
    body, got = Calls(), np.full(len(numbers), -1)
    rearranged(body, [Buffer.of(np.int8, (61,))], np.array(numbers))
    for nest in body.calls[0].settings["nests"]:
        loops = nest[2:].reshape(4, 3)
        for indices in np.ndindex(*loops[:, 0]):
            source, target = nest[:2] + indices @ loops[:, 1:]
            got[target] = source
    assert got.tolist() == numbers


def test_a_transposition_takes_one_nest_and_no_table():
    body, numbers = Calls(), np.arange(3 * 40 * 50).reshape(3, 40, 50).transpose(1, 2, 0)
    rearranged(body, [Buffer.of(np.float32, numbers.shape)], numbers)
    assert [call.settings["count"] for call in body.calls] == [1]
