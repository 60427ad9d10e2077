"""Every instruction set, on one thread and two, gives the reference's bytes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eightfold.runtime import Session, available_isas
from support.networks import KERNEL_NETWORKS, PAD1
from support.qdq import QdqBuilder, check_isas

seeds = st.integers(0, 2**16)
channel_counts = st.sampled_from([1, 2, 3, 4, 5, 8, 15, 16, 17, 24, 33, 48, 63, 64, 65, 100, 130])


@st.composite
def windows(draw, largest=5):
    """Attributes, and an input size that the window fits."""
    pair = lambda low, high: [draw(st.integers(low, high)) for _ in range(2)]  # noqa: E731
    kernel, dilations = pair(1, largest), draw(st.sampled_from([[1, 1], [1, 1], [2, 2], [1, 5]]))
    size = [(k - 1) * d + more for k, d, more in zip(kernel, dilations, pair(1, 20), strict=True)]
    window = {"strides": pair(1, 3), "dilations": dilations, "pads": pair(0, 3) + pair(0, 3)}
    return kernel, window, size


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("network", KERNEL_NETWORKS)
def test_networks(network, signed):
    b = QdqBuilder(signed=signed)
    outputs = network(b)
    results = check_isas(b.model(*outputs), b.feeds, thread_counts=(3, 7) if signed else (1, 2))
    assert all(len(np.unique(result)) > 5 for result in results)


@settings(max_examples=80)
@given(seeds, windows(), channel_counts, channel_counts, st.sampled_from([1, 1, 1, 2, 5]))
def test_conv(seed, window, depth, filters, group):
    kernel, attributes, size = window
    b = QdqBuilder(seed)
    x = b.input((1 + seed % 2, depth * group, *size))
    options = {"group": group, **attributes}
    b.check(b.conv(x, filters * group, kernel, **options), b.sums(x, group * 3, kernel, **options))


@settings(max_examples=80)
@given(seeds, windows(largest=7), channel_counts)
def test_depthwise(seed, window, channels):
    kernel, attributes, size = window
    b = QdqBuilder(seed)
    x = b.input((1, channels, *size))
    y = b.conv(x, channels, kernel, group=channels, **attributes)
    added = b.add(b.conv(y, channels, (3, 3), group=channels, pads=PAD1), y)
    b.check(y, added, b.sums(x, channels, kernel, group=channels, **attributes))


@settings(max_examples=60)
@given(seeds, st.sampled_from([1, 3, 5]), channel_counts, st.integers(5, 40), st.integers(5, 20))
def test_square_depthwise_at_stride_one(seed, size, channels, height, width):
    b = QdqBuilder(seed)
    x = b.conv(b.input((1, 2, height, width)), channels)
    codes = b.rng.integers(-64, 65, (channels, 1, size, size))  # which keep the pair rule

    def depthwise(pads):
        return b.conv(x, channels, (size, size), group=channels, codes=codes, pads=pads)

    same = [size // 2] * 4
    added = b.add(b.add(x, depthwise(same)), x), b.add(depthwise(same), b.conv(x, channels))
    b.check(depthwise(b.rng.integers(0, 7, 4).tolist()), *added)


@given(seeds, channel_counts, st.integers(3, 40), st.integers(5, 20), st.integers(1, 2))
def test_three_by_three_depthwise_at_stride_two(seed, channels, height, width, dilation):
    b = QdqBuilder(seed)
    x = b.conv(b.input((1, 2, height, width)), channels)
    codes = b.rng.integers(-64, 65, (channels, 1, 3, 3))  # which keep the pair rule
    pads = b.rng.integers(0, 5, 4).tolist()
    window = {"strides": [2, 2], "dilations": [1, dilation], "pads": pads}
    b.check(b.conv(x, channels, (3, 3), group=channels, codes=codes, **window))


@given(seeds, st.integers(14, 41), st.integers(14, 41), st.integers(30, 140), st.integers(20, 110))
def test_three_by_three_at_sizes_that_suit_winograd(seed, height, width, filters, depth):
    b = QdqBuilder(seed)
    x = b.input((1, depth, height, width))
    b.check(b.conv(x, filters, (3, 3), pads=b.rng.integers(0, 3, 4).tolist()))


@pytest.mark.parametrize("weight", [127, -128])
@pytest.mark.parametrize("depth", [227, 228, 229, 230, 300])
def test_sums_on_both_sides_of_the_winograd_limit(depth, weight):
    b = QdqBuilder()
    x = b.input((1, depth, 16, 16), scale=1, zero=0, codes=255)
    total = 255 * 9 * depth * weight
    sums = b.sums(x, 64, (3, 3), codes=weight, bias=7 - total, scale=1, pads=PAD1)
    (codes,) = b.check(b.round(sums, 1, 100).codes)
    assert (codes[..., 1:-1, 1:-1] == 107).all()


def test_winograd_with_the_extreme_signs_of_weights_and_pixels():
    b = QdqBuilder()
    x = b.input((1, 64, 40, 40), zero=0, codes=255 * b.rng.integers(0, 2, (1, 1, 40, 40)))
    signs = (np.arange(512)[:, None] >> np.arange(9) & 1).reshape(512, 1, 3, 3)
    sums = b.sums(x, 512, (3, 3), codes=255 * signs - 128, scale=1e-5, pads=PAD1)
    (codes,) = b.check(b.round(sums, 0.03, 128).codes)
    assert len(np.unique(codes)) > 100


@pytest.mark.skipif("avx2" not in available_isas(), reason="needs AVX2")
@pytest.mark.parametrize(("depth", "kernel"), [(229, "winograd"), (230, "direct"), (4, "direct")])
def test_winograd_is_chosen_only_where_it_is_exact_and_pays(depth, kernel):
    b = QdqBuilder()
    y = b.conv(b.input((1, depth, 16, 16)), 16, (3, 3), codes=127, pads=PAD1)
    assert Session(b.model(y), isa="avx2")._time_layers(b.feeds)[1].kernel == kernel


def test_largest_pair_of_products_does_not_saturate():
    b = QdqBuilder()
    x = b.input((1, 64, 5, 5), scale=1, zero=0, codes=255)
    (sums,) = b.check(b.sums(x, 20, codes=127, bias=0, scale=1))
    assert (sums == 2_072_640).all()


def test_lowest_codes_times_lowest_weights_do_not_overflow():
    b = QdqBuilder()
    x = b.input((1, 8, 1, 9), scale=1, zero=1, codes=0)
    dense = b.sums(x, 3, codes=-128, bias=0, scale=1)
    depthwise = b.sums(x, 8, (1, 8), group=8, codes=-128, bias=0, scale=1)
    assert all((sums == 1024).all() for sums in b.check(dense, depthwise))


@pytest.mark.parametrize("pair", [(127, 1), (127, 2), (-128, 0), (-128, -1), (64, 64), (-64, -65)])
def test_weights_at_and_past_the_pair_rule(pair):
    b = QdqBuilder()
    x = b.input((1, 4, 1, 9), scale=1, zero=0, codes=255)
    dense = b.sums(x, 3, codes=np.tile(pair, 2).reshape(4, 1, 1), bias=0, scale=1)
    depthwise = b.sums(x, 4, (1, 4), group=4, codes=np.tile(pair, 2), bias=0, scale=1)
    assert all((sums == 255 * 2 * sum(pair)).all() for sums in b.check(dense, depthwise))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("last", [32, 33])
def test_four_weights_at_and_past_what_int16_holds(last, sign):
    b = QdqBuilder()
    x = b.input((1, 8, 1, 11), scale=1, zero=0, codes=255)
    codes = sign * np.array([32, 32, 0, 0, 32, last, 0, 0]).reshape(8, 1, 1)
    (sums,) = b.check(b.sums(x, 70, codes=codes, bias=0, scale=1))
    assert (sums == 255 * codes.sum()).all()


@pytest.mark.parametrize("zero", [100, 101])
def test_ties_round_to_even_before_the_zero_point_is_added(zero):
    b = QdqBuilder()
    x = b.input((1, 1, 1, 8), scale=1, zero=4, codes=np.arange(8))
    half = b.round(b.sums(x, 1, codes=1, bias=0, scale=1), 2, zero, channels=1)
    fused = b.add(b.round(b.sums(x, 1, codes=1, bias=0, scale=1), 2, zero), x)
    codes, _ = b.check(half.codes, fused)
    assert (codes.ravel() - np.int32(zero)).tolist() == [-2, -2, -1, 0, 0, 0, 1, 2]


def test_steps_beyond_int32_saturate():
    b = QdqBuilder()
    x = b.input((1, 1, 1, 3), scale=1, zero=1, codes=np.arange(3))
    (codes,) = b.check(b.round(b.sums(x, 1, codes=100, bias=0, scale=1), 1e-12, 9).codes)
    assert codes.ravel().tolist() == [0, 9, 255]


@given(seeds, channel_counts, st.sampled_from([(1, 1), (3, 3)]), st.integers(1, 18))
def test_every_kind_of_addition(seed, channels, kernel, size):
    b = QdqBuilder(seed)
    x, other = b.input((1, 20, size, 17)), b.input((1, channels, size, 17))
    window = {"pads": [kernel[0] // 2] * 4}
    shared = b.sums(x, channels, kernel, **window)
    clipped = b.node("Clip", b.sums(x, channels, kernel, **window), np.float32(-1), np.float32(0.7))
    b.check(
        b.add(b.round(clipped, 0.02), other),
        b.add(other, b.conv(x, channels, kernel, **window)),
        b.add(other, b.sums(x, channels, kernel, **window)),
        b.add(shared, other),
        b.add(other, shared),
        b.round(b.node("Relu", b.node("Add", other, other)), 0.03),
        b.add(b.input((1, channels, 1, 1)), other),
        b.add(other, b.input((17,))),
    )


@settings(max_examples=60)
@given(seeds, windows(), channel_counts, st.booleans(), st.booleans())
def test_pools(seed, window, channels, ceil_mode, count_include_pad):
    kernel, attributes, size = window
    b = QdqBuilder(seed)
    x = b.input((1 + seed % 2, channels, *size))
    attributes |= {"kernel_shape": kernel, "ceil_mode": ceil_mode}
    average = b.node("AveragePool", x, count_include_pad=count_include_pad, **attributes)
    overall = b.round(b.node("GlobalAveragePool", x), 0.003)
    b.check(b.same("MaxPool", x, **attributes), b.round(average, 0.013), overall)


@given(seeds, channel_counts, st.integers(1, 9), st.integers(1, 70), st.booleans(), st.booleans())
def test_input_prologue(seed, channels, height, width, channels_last, padded):
    b = QdqBuilder(seed)
    shape = (2, height, width, channels) if channels_last else (2, channels, height, width)
    real = b.rng.normal(size=shape).astype(np.float32)
    real.flat[b.rng.integers(0, real.size, 4)] = [np.nan, np.inf, -np.inf, 3e38]
    x = b.float_input(real)
    x = b.node("Transpose", x, perm=[0, 3, 1, 2]) if channels_last else x
    x = b.node("Pad", x, np.array([0, 0, 1, 2, 0, 0, 3, 0])) if padded else x
    x = b.node("Mul", x, b.rng.uniform(20, 70, (channels, 1, 1)).astype(np.float32))
    x = b.node("Add", b.rng.uniform(90, 130, (1, channels, 1, 1)).astype(np.float32), x)
    y = b.round(x, 1.01, 3)
    b.check(y.codes, y)
