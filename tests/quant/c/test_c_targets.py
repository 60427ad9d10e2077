"""Other compilers and CPUs. `.ci/cortex-m` installs the tools and runs this file."""

import math
import re
import shutil

import numpy as np
import onnx
import pytest

from eightfold.quant import load_model, quantize, save_model
from eightfold.runtime import Session
from support.c_builds import STRICT, check_in_c, macros_of, output_of, run_recipe
from support.c_networks import detector_head, every_kernel, extreme_scales
from support.commands import EXAMPLES
from support.qdq import QdqBuilder


def needs(*programs):
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}: run .ci/cortex-m")


on_cortex_m = needs("arm-none-eabi-gcc", "qemu-system-arm")


def emulate(folder, pixels, cpu):
    """The output's codes as uint8, and the program's machine code."""
    (pixels - 128.0).astype(np.int8).tofile(folder / "input.bin")
    output_of(EXAMPLES / "cortex-m" / "run", folder, cpu, timeout=300)
    code = output_of("arm-none-eabi-objdump", "-d", folder / "net.elf").decode()
    assert not re.search(r"__aeabi_(\w+2)?[fd]|\.f(32|64)\b", code), "it uses floating point"
    return np.fromfile(folder / "output.bin", np.uint8) ^ 128, code


@needs("clang")
def test_clang_finds_nothing_to_warn_of_and_gives_the_same_bytes(tmp_path):
    b = QdqBuilder(seed=3)
    check_in_c(b.model(*every_kernel(b)), b.feeds, tmp_path, compiler=["clang", "-O2"])
    save_model(b.model(*detector_head(b), *extreme_scales(b)), tmp_path / "head.c")
    for name in ("net.c", "head.c"):
        target = ["--target=thumbv7em-none-eabi", "-ffreestanding"]
        output_of("clang", *STRICT, *target, "-c", name, cwd=tmp_path)


@on_cortex_m
@pytest.mark.parametrize("cpu", ["cortex-m3", "cortex-m4", "cortex-m55"])
def test_every_kernel_on_a_cortex_m(cpu, tmp_path):
    b = QdqBuilder(seed=4)
    outputs = (b.node("DequantizeLinear", y.codes, np.float32(1)) for y in every_kernel(b))
    model = b.model(b.node("Concat", *(b.node("Flatten", y) for y in outputs), axis=1))
    save_model(model, tmp_path / "net.c")
    (expected,) = Session(model, isa="fixed-point").run(b.feeds).values()
    pixels = b.feeds["x0"] * np.float32([58, 57, 56]) + np.float32([124, 116, 104])
    got, code = emulate(tmp_path, np.rint(pixels).clip(0, 255), cpu)
    np.testing.assert_array_equal(got, expected.ravel())
    assert all((name in code) == (cpu == "cortex-m4") for name in ("smlad", "sxtab16"))
    assert ("letp" in code) == (cpu == "cortex-m55")


@on_cortex_m
def test_the_manuals_cortex_m_recipe(tmp_path):
    assert run_recipe(tmp_path, "Run it on a Cortex-M").splitlines()[-1] == "7"


def largest_live_set(model):
    """In elements, over the results of a float model's layers and pools, and its input."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    sizes = {
        value.name: math.prod(size.dim_value or 1 for size in value.type.tensor_type.shape.dim)
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    layers = [node for node in graph.node if node.op_type in ("Conv", "GlobalAveragePool")]
    return max(sizes[node.input[0]] + sizes[node.output[0]] for node in layers)


@on_cortex_m
def test_mobilenet_on_a_cortex_m_with_a_tight_arena(shared, tmp_path):
    source, path = shared / "wild" / "mbnet128_0.25_f.tflite", tmp_path / "net.c"
    options = {"mean": 127.5, "std": 127.5, "effort": "fast", "limit": 8, "threads": 1}
    (tmp_path / "few").mkdir()
    for image in sorted((shared / "scenes" / "calib").iterdir())[:8]:
        shutil.copy(image, tmp_path / "few")
    quantize(source, tmp_path / "few", output=path, **options)
    save_model(load_model(source), tmp_path / "float.onnx")
    alive = largest_live_set(onnx.load(tmp_path / "float.onnx"))  # it is a plain chain
    assert alive <= macros_of(path)["NET_ARENA_BYTES"] <= 1.1 * alive

    pixels = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3)).repeat(8, 1).repeat(8, 2)
    session = Session(load_model(path))
    (expected,) = session.run({session.input_names[0]: pixels / 127.5 - 1}).values()
    got, _ = emulate(tmp_path, pixels, "cortex-m4")
    assert np.count_nonzero(got) > 3
    np.testing.assert_array_equal(got / 256, expected.ravel())
