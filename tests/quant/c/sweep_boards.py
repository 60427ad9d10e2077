"""Seeded sweeps of the DSP and Helium kernels on emulated boards, for `.ci/cortex-m` alone."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from eightfold.quant import load_model
from eightfold.quant.formats.c.translate import translate
from support.c_builds import STRICT, check_in_c, output_of
from support.c_networks import every_shift, extreme_scales, swept_layer
from support.commands import EXAMPLES
from support.qdq import QdqBuilder

SEED = int(os.environ.get("SWEEP_SEED", "0"))
LAYERS = 24
FENCED = ("conv", "depthwise", "add", "max_pool", "clamp")
MOST_ARRAYS = 6  # a convolution's input, output, scratch, weights, bias and ratios
HARD, SOFT, SOFTFP = (f"-mfloat-abi={abi}" for abi in ("hard", "soft", "softfp"))
LEVELS = ("-O2", "-O3", "-Os")
DECLARATIONS = """#include <stddef.h>
#include <stdint.h>
void *fence(int32_t, const void*, size_t), *writable(const void*, size_t), unfence(void);
"""


class Sweep:
    """A model, its inputs, and the bytes of a host build that equals the reference on them."""

    def __init__(self, folder):
        b = QdqBuilder(SEED)
        outputs = [y for _ in range(LAYERS) for y in swept_layer(b)]
        model = b.model(*outputs, *every_shift(b), *extreme_scales(b)[:2])
        build = check_in_c(model, b.feeds, folder)
        self.folder, self.listing = folder, translate(load_model(folder / "net.c"))
        inputs = [
            (np.rint(b.feeds[port.name] / port.scale) + port.zero_point).astype(np.int8)
            for port in self.listing.integers.inputs
        ]
        self.expected = build.run_int8(inputs)
        # The inputs lie end to end, so most are not aligned. Each output starts at a word.
        starts = np.cumsum([0, *(x.size for x in inputs)])
        self.words = np.cumsum([0, *(-(-y.nbytes // 4) for y in self.expected)])
        arguments = [f"input + {start}" for start in starts[:-1]]
        arguments += [f"(void*)(output + {word})" for word in self.words[:-1]]
        (folder / "input.bin").write_bytes(b"".join(x.tobytes() for x in inputs))
        (folder / "calls.h").write_text(
            f"#define INPUT_BYTES {starts[-1]}\n#define OUTPUT_BYTES {4 * self.words[-1]}\n"
            f"#define ARGUMENTS {', '.join(arguments)}\n"
        )

    def fenced_source(self):
        """net.c, with each array of the FENCED kernels passing through sweep_main.c's `fence`."""
        calls = (call for call in self.listing.integer.calls if call.kernel in FENCED)

        def fenced(match):
            call, (kernel, settings, addresses) = next(calls), match.groups()
            assert call.kernel == kernel
            numbered = enumerate(zip(addresses.split(", "), call.buffers, strict=True))
            arguments = ", ".join(f"fence({n}, {at}, {x.bytes})" for n, (at, x) in numbered)
            arrays = [(k, x) for k, x in call.settings.get("filters", {}).items() if np.ndim(x)]
            moves = "".join(
                f"layer->filters.{key} = fence({n}, layer->filters.{key}, {x.nbytes});"
                for n, (key, x) in enumerate(arrays, len(call.buffers))
            )
            copy = (
                f"{kernel.title().replace('_', '')} *layer = writable(&{settings}, sizeof *layer);"
            )
            return f"{{ {copy} {moves} {kernel}(layer, {arguments}); unfence(); }}"

        source = (self.folder / "net.c").read_text()
        source = re.sub(rf"^  ({'|'.join(FENCED)})\(&(\w+), (.*)\);$", fenced, source, flags=re.M)
        assert next(calls, None) is None
        return DECLARATIONS + source

    def check(self, folder, compiler, cpu, *flags, fenced=False):
        """Returns the program's machine code."""
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        if fenced:
            (folder / "net.c").write_text(self.fenced_source())
        passes = 2 * MOST_ARRAYS if fenced else 1
        main = Path(__file__).with_name("sweep_main.c")
        command = [
            EXAMPLES / "cortex-m" / "run",
            folder,
            cpu,
            *STRICT,
            f"-DPASSES={passes}",
            *flags,
        ]
        output_of(*command, env=os.environ | {"COMPILER": compiler, "MAIN": str(main)}, timeout=300)
        for number, words in enumerate(
            np.fromfile(folder / "output.bin", "<i4").reshape(passes, -1)
        ):
            for index, wanted in enumerate(self.expected):
                got = words[self.words[index] :].view(wanted.dtype)[: wanted.size]
                np.testing.assert_array_equal(got, wanted.ravel(), f"output {index}, pass {number}")
        return output_of("arm-none-eabi-objdump", "-d", folder / "net.elf").decode()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return Sweep(tmp_path_factory.mktemp("sweep"))


def builds():
    """Each compiler, core and level. The ABIs take turns, and SWEEP_SEED moves them on."""
    for compiler, first in (("gcc", SEED), ("clang", SEED + 1)):
        for cpu, abis in (("cortex-m4", (SOFT, HARD)), ("cortex-m55", (HARD, SOFTFP))):
            for turn, level in enumerate(LEVELS, first):
                yield compiler, cpu, level, abis[turn % 2]
    yield ("gcc", "clang")[SEED % 2], "cortex-m55", "-O2", SOFT  # which turns Helium off
    yield "gcc", "cortex-m7", "-O2", HARD


@pytest.mark.parametrize("compiler, cpu, level, abi", list(builds()))
def test_the_same_bytes(compiler, cpu, level, abi, sweep, tmp_path):
    code = sweep.check(tmp_path, compiler, cpu, level, abi)
    has_helium = cpu == "cortex-m55" and abi != SOFT
    assert ("letp" in code, "smlad" in code) == (has_helium, not has_helium)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_no_access_is_outside_its_array_or_unaligned_without_leave(compiler, core, sweep, tmp_path):
    """-O0 also leaves inline assembly the fewest registers. The M55's board runs an M4's code."""
    flags = f"-mcpu={core}", "-O0", "-mno-unaligned-access"
    sweep.check(tmp_path, compiler, "cortex-m55", *flags, fenced=True)


@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "clang --target=arm-none-eabi"])
@pytest.mark.parametrize("cpu", ["cortex-m0 -mthumb", "cortex-r5 -marm"])
def test_other_cores_compile_without_a_warning(compiler, cpu, sweep, tmp_path):
    flags = [
        *f"-mcpu={cpu}".split(),
        *STRICT,
        "-Os",
        "-ffreestanding",
        "-c",
        sweep.folder / "net.c",
    ]
    output_of(*compiler.split(), *flags, cwd=tmp_path)
    undefined = output_of("arm-none-eabi-nm", "-uj", tmp_path / "net.o").decode().split()
    assert not [name for name in undefined if "mem" in name], "it needs a C library"
