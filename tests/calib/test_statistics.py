import numpy as np
import pytest

from eightfold.calib.collect import collect
from eightfold.calib.distribution import Histogram
from eightfold.calib.effect import Effect
from eightfold.calib.moments import Covariance, Mixtures
from eightfold.calib.ranges import choose_range
from eightfold.calib.statistics import Request
from eightfold.datasets import Sample
from support.float_networks import FloatBuilder
from support.oracles import run_onnxruntime

f32 = np.float32


def histogram_of(x):
    return Histogram.of(x, float(np.abs(x).max()))


def test_merged_histograms_equal_that_of_all_values():
    random = np.random.default_rng(0)
    parts = [(random.normal(size=999) * spread).astype(f32) for spread in (0, 1e-12, 1, 300, 7)]
    merged, whole = histogram_of(parts[0]), histogram_of(np.concatenate(parts))
    for part in parts[1:]:
        merged.merge(histogram_of(part))
    assert (merged.exponent, merged.zeros) == (whole.exponent, 999)
    np.testing.assert_array_equal(merged.counts, whole.counts)


def test_percentile_is_numpy_s():
    x = np.random.default_rng(0).laplace(size=2_000_000).astype(f32)
    found = choose_range("percentile", histogram_of(x), (x.min(), x.max()))
    assert found == pytest.approx(np.percentile(x, [0.001, 99.999]), rel=0.01)


def test_mse_is_near_the_best_range_by_trial():
    x = np.abs(np.random.default_rng(0).laplace(size=1_000_000)).astype(f32)

    def error(high):
        return np.square(np.rint(x.clip(0, high) / high * 255) * high / 255 - x).mean()

    low, high = choose_range("mse", histogram_of(x), (0, x.max()))
    assert low == 0
    assert error(high) < 1.02 * min(map(error, np.linspace(6, x.max(), 20))) < error(x.max())


def test_entropy_drops_an_outlier_and_keeps_the_bulk():
    x = np.random.default_rng(0).normal(size=200_000).astype(f32)
    x[0] = 30
    low, high = choose_range("entropy", histogram_of(x), (x.min(), 30))
    assert low < -3
    assert 3 < high < 15


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy", "mse"])
def test_a_tensor_of_few_values_keeps_them_all(method):
    x = np.tile(f32([0, -1, 0.5, 2]), 100)
    assert choose_range(method, histogram_of(x), (-1, 2)) == pytest.approx((-1, 2), abs=0.01)


def test_merged_effects_are_their_definition():
    random = np.random.default_rng(0)
    x, g = random.normal(size=(2, 3, 5, 70)).astype(f32)
    x *= f32([1, 9, 0.1])[:, None, None] * (random.random(x.shape) > 0.3)
    merged, *others = (
        Effect.of(a[None], b[None], np.abs(a).max()) for a, b in zip(x, g, strict=True)
    )
    for other in others:
        merged.merge(other)
    np.testing.assert_allclose(merged.sensitivity, np.square(g).sum(axis=(0, 2)), rtol=1e-5)
    np.testing.assert_allclose(merged.rounding, np.square(g * (x != 0)).sum(axis=(0, 2)), rtol=1e-5)
    worth_having = merged.thresholds > np.abs(x).max() / 4
    errors = g[..., None] * (np.stack([x, -x])[..., None] - merged.thresholds[worth_having]).clip(0)
    wanted = (errors.sum(axis=3) ** 2 + np.square(errors).sum(axis=3)).sum(axis=1) / 2
    assert wanted.any()
    np.testing.assert_allclose(merged.clipping[..., worth_having], wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("groups", "size"), [(3, 9), (1, 800)])
def test_a_covariance_is_the_same_in_parts_and_far_from_zero(groups, size):
    random = np.random.default_rng(0)
    weights = random.normal(size=(groups, 1, 90)).astype(f32)
    sums = (random.normal(size=(groups, size, 90)) + 1000 * weights).astype(f32)
    ours, theirs = Covariance(groups, size), Covariance(groups, size)
    for target, part in ((ours, slice(20)), (ours, slice(20, 50)), (theirs, slice(50, None))):
        target.add(Mixtures(sums[..., part], weights[..., part]))
    ours.merge(theirs)
    sums, weights = sums.astype(float), weights.astype(float)
    centred = sums - sums @ np.linalg.pinv(weights) @ weights
    np.testing.assert_allclose(ours.matrix(), centred @ centred.swapaxes(1, 2), atol=0.05)
    np.testing.assert_allclose(ours.variances(), np.square(centred).sum(axis=2), atol=0.05)


def test_the_mean_patch_gives_the_mean_output_borders_included():
    b = FloatBuilder()
    weights = b.normal(5, 3, 3, 2)
    y = b.node("Conv", b.image(size=(7, 9)), weights, pads=[2, 0, 1, 1], strides=[2, 3])
    arrays = b.samples(7)
    samples = [Sample("", x, None) for x in arrays]
    request = Request({y: 5}, (y,))
    statistics = collect(b.model(y), samples[:3], request)
    statistics.merge(collect(b.model(y), samples[3:], request, threads=2))
    outputs = np.concatenate([run_onnxruntime(b.proto(y), x)[0] for x in arrays])
    predicted = weights.reshape(5, -1) @ statistics.means[y].value.ravel()
    np.testing.assert_allclose(predicted, outputs.mean(axis=(0, 2, 3)), atol=1e-5)
    np.testing.assert_allclose(statistics.extremes[y].low, outputs.min(axis=(0, 2, 3)), rtol=1e-5)
    assert statistics.samples == 7
