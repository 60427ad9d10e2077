"""The integer kernels in C give the bytes of the reference's fixed-point mode."""

import numpy as np
import pytest

from eightfold.quant import save_model
from eightfold.runtime import ModelError
from support.c_builds import STRICT, check_in_c, output_of
from support.c_networks import detector_head, every_kernel, extreme_scales, moves
from support.networks import odd_chain, odds_and_ends, random_layer, residual_network
from support.qdq import QdqBuilder
from support.token_kernels import encoder_block, image_norms, norm

NETWORKS = [residual_network, odd_chain, odds_and_ends, every_kernel, extreme_scales, moves]


@pytest.mark.parametrize("network", NETWORKS, ids=lambda n: n.__name__)
def test_networks(network, tmp_path):
    b = QdqBuilder(signed=network is every_kernel)
    check_in_c(b.model(*network(b)), b.feeds, tmp_path)


def test_random_windows(tmp_path):
    b = QdqBuilder()
    outputs = [output for _ in range(25) for output in random_layer(b)]
    check_in_c(b.model(*outputs), b.feeds, tmp_path)


def test_vectorised_for_this_cpu(tmp_path):
    b = QdqBuilder(seed=1)
    check_in_c(
        b.model(*every_kernel(b)), b.feeds, tmp_path, compiler=["cc", "-O3", "-march=native"]
    )


def test_no_kernel_has_undefined_behaviour_or_leaves_its_buffers(tmp_path):
    b = QdqBuilder(seed=2)
    model = b.model(*every_kernel(b), *extreme_scales(b), *detector_head(b))
    save_model(model, tmp_path / "net.c")
    names = [f"INPUT{i}" for i in range(len(model.graph.inputs))]
    names += [f"OUTPUT{i}" for i in range(len(model.graph.outputs))]
    arrays = "".join(f"static float {name}[NET_{name}_SIZE];" for name in names)
    call = f"net_run({', '.join(names)})"
    (tmp_path / "main.c").write_text(f'#include "net.h"\n{arrays}\nint main(void) {{ {call}; }}\n')
    checks = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    output_of("gcc", *STRICT, *checks, "main.c", "net.c", "-o", "main", cwd=tmp_path)
    output_of(tmp_path / "main", env={"ASAN_OPTIONS": "detect_leaks=0"})


def test_an_average_whose_sum_could_leave_int32_is_refused(tmp_path):
    b = QdqBuilder()
    y = b.round(b.node("GlobalAveragePool", b.input((1, 1, 2910, 2910), codes=255)), 0.1)
    with pytest.raises(ModelError, match="overflow 32 bits"):
        save_model(b.model(y), tmp_path / "net.c")


def test_the_largest_products_and_ties_going_up(tmp_path):
    b = QdqBuilder()
    full = b.input((1, 64, 2, 2), zero=0, codes=255)
    sums = b.sums(full, 1, codes=127, bias=0)
    ramp = b.input((1, 1, 1, 6), scale=1, zero=3, codes=np.arange(6))
    halves = b.round(b.sums(ramp, 1, codes=1, bias=0, scale=1), 2, 128)
    build = check_in_c(b.model(sums, halves), b.feeds, tmp_path)
    codes = [np.full((1, 64, 2, 2), 127), np.arange(6).reshape(1, 1, 1, 6) - 128]
    got_sums, got_halves = build.run_int8(codes)
    assert got_sums.ravel().tolist() == [2_072_640] * 4
    assert got_halves.ravel().tolist() == [-1, -1, 0, 0, 1, 1]  # of -1.5, -1, ... 1


@pytest.mark.parametrize("network", [encoder_block, image_norms])
def test_the_kernels_of_transformers(network, tmp_path):
    b = QdqBuilder()
    check_in_c(b.model(*network(b)), b.feeds, tmp_path)


def test_layers_that_read_16_bits(tmp_path):
    b = QdqBuilder()
    x, b.wide = b.input((2, 5, 9, 8)), 1
    x = norm(b, x, "InstanceNormalization", 5)
    y = b.conv(x, 9, (3, 2), strides=[1, 2], pads=[1, 2, 0, 1])
    b.wide = 0
    model = b.model(y := b.conv(y, 9, (3, 3), group=9, pads=[1] * 4))
    [got] = check_in_c(model, b.feeds, tmp_path).run([*b.feeds.values()])
    assert "join_bytes" in (tmp_path / "net.c").read_text()
    np.testing.assert_allclose(got, b.check(y)[0], 0, 1.01 * y.scale)
